"""Graphical functions of every interpolation type, as piecewise linear lookups."""

from itertools import pairwise

from polyfilter.codegen.expressions import Expression, FunctionCall
from polyfilter.codegen.templates import fill_template
from polyfilter.errors import InputError
from polyfilter.io.imported.expression_builder import ExpressionBuilder
from polyfilter.io.imported.source_model import LookupTable

LOOKUP_INTERPOLATIONS = {
    "lookup": None,
    "lookup extrapolate": "extrapolate",
    "lookup backward": "discrete",
    "lookup forward": "forward",
    "lookup invert": "inverse",
    "lookupinv": "inverse",
}
"""The interpolation of each function that takes a lookup. None keeps that of the table."""


def build_lookup(builder: ExpressionBuilder, table: LookupTable, x: Expression) -> Expression:
    """Return an expression that interpolates `table` at `x`, and add its points to the model."""
    points, interpolation = list(table.points), table.interpolation
    if interpolation == "forward":
        points = [(-point_x, point_y) for point_x, point_y in reversed(points)]
        x = FunctionCall("negative", (x,))
    if interpolation in ("discrete", "forward"):
        jumps = (((right[0], left[1]), right) for left, right in pairwise(points))
        points = [points[0], *(point for jump in jumps for point in jump)]
    if interpolation == "inverse":
        points = [(point_y, point_x) for point_x, point_y in points]
        points = points if points[0] <= points[-1] else points[::-1]
        if any(left[0] > right[0] for left, right in pairwise(points)):
            raise InputError("a lookup that is not monotonic has no inverse. Define the inverse.")
    lookup = builder.model.add_hidden_lookup(tuple(points), builder.owner)
    if interpolation != "extrapolate" or len(points) < 2:
        return FunctionCall("lookup", (lookup, x))
    x = builder.model.add_hidden_variable(x, builder.owner)
    value: Expression = FunctionCall("lookup", (lookup, x))
    for side, end, neighbour in (("min", points[0], points[1]), ("max", points[-1], points[-2])):
        if end[0] != neighbour[0]:
            slope = (end[1] - neighbour[1]) / (end[0] - neighbour[0])
            value = fill_template(
                f"value + slope * {side}(x - end, 0)",
                {"value": value, "slope": slope, "x": x, "end": end[0]},
            )
    return value
