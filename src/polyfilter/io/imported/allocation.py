"""Vensim's ALLOCATE BY PRIORITY and ALLOCATE AVAILABLE.

Each request is met in a fraction that falls from 1 to 0 as a priority threshold rises. The
threshold at which the allocations add up to the supply is found by unrolled bisection.
"""

from typing import NamedTuple

from polyfilter.codegen.expressions import Expression
from polyfilter.codegen.templates import fill_template
from polyfilter.errors import InputError
from polyfilter.io.imported.array_arguments import ArrayCall, Vector
from polyfilter.io.imported.expression_builder import ExpressionBuilder

_BISECTION_COUNT = 30
_RECTANGULAR = 1
# By `ptype`: the fraction that is met, as a function of z = (priority - threshold) / width, and
# the |z| beyond which that fraction is 0 or 1 to double precision.
_PROFILE_SHAPES = {
    _RECTANGULAR: ("clip(z + 0.5, 0, 1)", 1),
    2: ("0.5 + sign(z) * (0.5 - 2 * max(0.5 - abs(z), 0) ^ 2)", 1),
    3: ("normal_cdf(z)", 9),
    4: ("0.5 + sign(z) * 0.5 * (1 - exp(-abs(z)))", 38),
}


class _Request(NamedTuple):
    """A requested quantity and its priority profile. `shape` is a key of `_PROFILE_SHAPES`."""

    quantity: Expression
    shape: int
    priority: Expression
    width: Expression


def allocate_by_priority(call: ArrayCall) -> Expression:
    """Return the expression for one requester's share in Vensim's ALLOCATE BY PRIORITY.

    The arguments of `call` are request, priority, size, width and supply.
    """
    quantities, priorities, width = call.read_array(0), call.read_array(1), call.read_scalar(3)
    call.require_size(len(priorities), len(quantities))
    call.require_size(call.evaluate_option(call.read_scalar(2), "size"), len(quantities))
    requests = tuple(
        _Request(quantity, _RECTANGULAR, priority, width)
        for quantity, priority in zip(quantities, priorities, strict=True)
    )
    return call.select_output(_compute_allocations, requests, call.read_scalar(4))


def allocate_available(call: ArrayCall) -> Expression:
    """Return the expression for one requester's share in Vensim's ALLOCATE AVAILABLE.

    The arguments of `call` are request, priority profiles and supply.
    """
    quantities, profiles = call.read_array(0), call.read_array(1, axis_count=2)
    # A profile is (ptype, ppriority, pwidth, pextra).
    call.require_size(len(profiles) / 4, len(quantities))
    requests = []
    for index, quantity in enumerate(quantities):
        shape = call.evaluate_option(profiles[4 * index], "ptype")
        if shape not in _PROFILE_SHAPES:
            raise InputError(
                f"ALLOCATE AVAILABLE with ptype {shape:g} is not supported. Use 1 (rectangular), "
                "2 (triangular), 3 (normal) or 4 (exponential)."
            )
        requests.append(_Request(quantity, int(shape), *profiles[4 * index + 1 : 4 * index + 3]))
    return call.select_output(_compute_allocations, tuple(requests), call.read_scalar(2))


def _compute_allocations(
    builder: ExpressionBuilder, requests: tuple[_Request, ...], supply: Expression
) -> Vector:
    """Return expressions that divide `supply` among `requests`, by bisection on priority.

    The allocations add up to `supply` unless every request is met in full.
    """
    supply = builder.store(supply)
    requests = tuple(
        request._replace(
            quantity=builder.define("max(quantity, 0)", quantity=request.quantity),
            width=builder.define("max(width, 1e-9)", width=request.width),
        )
        for request in requests
    )

    def list_allocations(threshold: Expression) -> list[Expression]:
        """Return an expression for the quantity each request gets at the priority `threshold`."""
        allocations = []
        for quantity, shape, priority, width in requests:
            z = fill_template("(a - b) / width", {"a": priority, "b": threshold, "width": width})
            template = f"quantity * ({_PROFILE_SHAPES[shape][0]})"
            allocations.append(fill_template(template, {"quantity": quantity, "z": z}))
        return allocations

    def find_bound(function: str, sign: int) -> Expression:
        """Return the lower ("min", -1) or upper ("max", 1) bound of all priority profiles."""
        bounds = [
            fill_template(
                "priority + extent * width",
                {"priority": priority, "extent": sign * _PROFILE_SHAPES[shape][1], "width": width},
            )
            for _, shape, priority, width in requests
        ]
        return builder.combine(function, bounds)

    low, high = find_bound("min", -1), find_bound("max", 1)
    for _ in range(_BISECTION_COUNT):
        middle = builder.define("(low + high) / 2", low=low, high=high)
        total = builder.combine("+", list_allocations(middle))
        is_short = builder.define("total > supply", total=total, supply=supply)
        low = builder.define(
            "where(is_short, middle, low)", is_short=is_short, middle=middle, low=low
        )
        high = builder.define(
            "where(is_short, high, middle)", is_short=is_short, middle=middle, high=high
        )
    # Interpolating between the last bounds makes the total exact, even for a width of 0.
    upper, lower = (list(map(builder.store, list_allocations(bound))) for bound in (low, high))
    weight = builder.define(
        "where(upper > lower, clip((supply - lower) / (upper - lower), 0, 1), 1)",
        upper=builder.combine("+", upper),
        lower=builder.combine("+", lower),
        supply=supply,
    )
    return tuple(
        builder.define("a + weight * (b - a)", a=a, b=b, weight=weight)
        for a, b in zip(lower, upper, strict=True)
    )
