"""Distributions of reporting delays, as expressions of their stop-loss transform E[max(D - x, 0)].

Differences of that function give the probabilities of delays between intervals, for events that are
uniform within their interval (double interval censoring), with no numerical integration.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

lazy from scipy import special

from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NumberLiteral,
    RandomDraw,
    combine_terms_pairwise,
)
from polyfilter.codegen.language_builtins import DISTRIBUTIONS, FUNCTIONS, OPERATORS
from polyfilter.codegen.templates import fill_template
from polyfilter.errors import InputError
from polyfilter.stockflow.parsed_tables import ParsedTables

_MAX_DELAY_QUANTILE = 0.999


class _DelayFamily(NamedTuple):
    """Templates of P(D > x) and E[D; D > x] for x ≥ 0, and the quantile function."""

    survival: str
    partial_mean: str
    compute_quantile: Callable[..., float]


_DELAY_FAMILIES = {
    "gamma": _DelayFamily(
        "exp(gamma_log_survival(x, shape, scale))",
        "shape * scale * exp(gamma_log_survival(x, shape + 1, scale))",
        lambda level, shape, scale: scale * special.gammaincinv(shape, level),
    ),
    "log_normal": _DelayFamily(
        "normal_cdf((mean_log - log(x)) / sd_log)",
        "exp(mean_log + sd_log^2 / 2) * normal_cdf((mean_log - log(x)) / sd_log + sd_log)",
        lambda level, mean_log, sd_log: special.expm1(mean_log + sd_log * special.ndtri(level)) + 1,
    ),
    "exponential": _DelayFamily(
        "exp(-rate * x)",
        "(x + 1 / rate) * exp(-rate * x)",
        lambda level, rate: -math.log1p(-level) / rate,
    ),
    "uniform": _DelayFamily(
        "(high - clip(x, low, high)) / (high - low)",
        "(high^2 - clip(x, low, high)^2) / (2 * (high - low))",
        lambda level, low, high: high,
    ),
}


@dataclass(frozen=True)
class ContinuousDelay:
    """A delay of one of the `_DELAY_FAMILIES`, with its `arguments` by name."""

    family: _DelayFamily
    arguments: dict[str, Expression]

    def build_survival(self, delay: Expression | float) -> Expression:
        """Return the expression of P(D > `delay`), for `delay` ≥ 0."""
        return fill_template(self.family.survival, {**self.arguments, "x": delay})

    def build_stop_loss(self, delay: Expression | float) -> Expression:
        """Return the expression of E[max(D - `delay`, 0)], for `delay` ≥ 0."""
        template = f"{self.family.partial_mean} - x * ({self.family.survival})"
        return fill_template(template, {**self.arguments, "x": delay})


def define_continuous_delay(
    tables: ParsedTables, description: str, distribution: Expression
) -> ContinuousDelay:
    """Validate `distribution`, and return it with a hidden variable for each argument."""
    if not (isinstance(distribution, RandomDraw) and distribution.distribution in _DELAY_FAMILIES):
        raise InputError(
            f"it must be a list, or one distribution among {', '.join(_DELAY_FAMILIES)}, such as "
            '"gamma(shape=2, scale=1.5)".'
        )
    names = DISTRIBUTIONS[distribution.distribution].arguments
    arguments = dict(zip(names, distribution.arguments, strict=True))
    constants = {name: evaluate_constant(argument) for name, argument in arguments.items()}
    for name, value in constants.items():
        if value is None or name == "mean_log":
            continue
        minimum = (constants["low"] or 0.0) if name == "high" else 0.0
        if not (minimum < value < math.inf or (name == "low" and value == 0)):
            raise InputError(f"{name} must be greater than {minimum:g}; got {value:g}.")
    return ContinuousDelay(
        _DELAY_FAMILIES[distribution.distribution],
        {
            name: tables.define_variable(f"{name} of {description}", argument)
            for name, argument in arguments.items()
        },
    )


def compute_max_delay(distribution: RandomDraw) -> float | None:
    """Return the 99.9% quantile of `distribution`, or None if an argument is not a constant."""
    arguments = [evaluate_constant(argument) for argument in distribution.arguments]
    if None in arguments:
        return None
    family = _DELAY_FAMILIES[distribution.distribution]
    return float(family.compute_quantile(_MAX_DELAY_QUANTILE, *arguments))


def compute_survival(distribution: RandomDraw, delay: float) -> float | None:
    """Return P(D > `delay`) under `distribution`, or None if an argument is not a constant."""
    names = DISTRIBUTIONS[distribution.distribution].arguments
    arguments = dict(zip(names, distribution.arguments, strict=True))
    family = _DELAY_FAMILIES[distribution.distribution]
    return evaluate_constant(ContinuousDelay(family, arguments).build_survival(delay))


def build_discrete_stop_loss(weights: Sequence[Expression], delay: float) -> Expression:
    """Return E[max(D - `delay`, 0)] times the sum of `weights`, which are for D = 0, 1, ..."""
    terms = [
        fill_template("weight * excess", {"weight": weight, "excess": value - delay})
        for value, weight in enumerate(weights)
        if value > delay
    ]
    return combine_terms_pairwise("+", terms or [NumberLiteral(0.0)])


def evaluate_constant(expression: Expression) -> float | None:
    """Return the value of `expression`, or None if it has a name or a draw."""
    if isinstance(expression, NumberLiteral):
        return expression.value
    if not isinstance(expression, FunctionCall):
        return None
    opcode = (OPERATORS.get(expression.function) or FUNCTIONS[expression.function]).opcode
    arguments = [evaluate_constant(argument) for argument in expression.arguments]
    if opcode is None or None in arguments:
        return None
    try:
        return float(opcode.function(*arguments))
    except ArithmeticError:
        return math.nan
