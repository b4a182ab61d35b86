"""Cubic B-splines with equally spaced knots, as expressions of their argument and coefficients."""

from polyfilter.codegen.expressions import Expression, FunctionCall, combine_terms_pairwise
from polyfilter.codegen.language_builtins import SPLINE_FUNCTIONS
from polyfilter.codegen.templates import fill_template

MIN_COEFFICIENT_COUNT, MAX_COEFFICIENT_COUNT = 4, 200

# The cardinal cubic B-spline, at a distance of `u` knots from its centre.
_BASIS = "(max(2 - u, 0)^3 - 4 * max(1 - u, 0)^3) / 6"


def describe_invalid_spline(call: FunctionCall) -> str | None:
    """Return a message if the spline `call` has too few or too many coefficients."""
    names = SPLINE_FUNCTIONS[call.function]
    count = len(call.arguments) - len(names)
    if MIN_COEFFICIENT_COUNT <= count <= MAX_COEFFICIENT_COUNT:
        return None
    return (
        f"{call.function} takes {', '.join(names)} and then {MIN_COEFFICIENT_COUNT} to "
        f"{MAX_COEFFICIENT_COUNT} coefficients; got {count}."
    )


def expand_spline(function: str, arguments: tuple[Expression, ...]) -> Expression:
    """Return the sum of each coefficient among `arguments` times its basis function."""
    names = SPLINE_FUNCTIONS[function]
    values: dict[str, Expression | float] = dict(zip(names, arguments, strict=False))
    coefficients = arguments[len(names) :]
    count = len(coefficients)
    if function == "periodic_bspline":
        template = f"abs(mod({count} * x / period + {count / 2} - index, {count}) - {count / 2})"
    else:
        template = f"abs({count - 3} * (clip(x, low, high) - low) / (high - low) + 1 - index)"
    terms: list[Expression] = []
    for index, coefficient in enumerate(coefficients):
        basis = fill_template(_BASIS, {"u": fill_template(template, values | {"index": index})})
        terms.append(FunctionCall("*", (coefficient, basis)))
    return combine_terms_pairwise("+", terms)
