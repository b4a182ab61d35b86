"""The operators, functions and distributions that an expression may use."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from polyfilter.codegen.domains import (
    COUNT,
    FINITE,
    LOG_OF_NON_NEGATIVE,
    MEAN_COUNT,
    NEGATIVE_BINOMIAL_SIZE,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    PROPORTION,
    ValueDomain,
)
from polyfilter.codegen.operations import Opcode


class BuiltinFunction(NamedTuple):
    """An operator or function. `lookup` has no `opcode`, since it is an instruction of the IR."""

    n_arguments: int
    opcode: Opcode | None


@dataclass(frozen=True)
class BuiltinDistribution:
    """A distribution, whose sampler each back end provides under the same name.

    `arguments` gives each argument's name and domain, in order. `mean_formula` is the expression
    that replaces a draw in a deterministic run.
    """

    arguments: Mapping[str, ValueDomain]
    support: ValueDomain
    mean_formula: str
    log_density: Opcode

    def get_log_tail(self, is_upper: bool) -> Opcode:
        """Return the opcode of log P(X > limit) if `is_upper`, or else of log P(X <= limit)."""
        return Opcode[self.log_density.name.removesuffix("DENSITY") + ("SF" if is_upper else "CDF")]


class DerivedDistribution(NamedTuple):
    """A distribution without a sampler of its own, which is drawn by `draw_formula`.

    The other fields are as in `BuiltinDistribution`.
    """

    arguments: Mapping[str, ValueDomain]
    support: ValueDomain
    mean_formula: str
    draw_formula: str


def _define_functions(opcodes: Mapping[str, Opcode]) -> dict[str, BuiltinFunction]:
    """Return a `BuiltinFunction` for each name, with the arity of its opcode."""
    return {name: BuiltinFunction(opcode.arity, opcode) for name, opcode in opcodes.items()}


OPERATORS = _define_functions(
    {
        "+": Opcode.ADD,
        "-": Opcode.SUBTRACT,
        "*": Opcode.MULTIPLY,
        "/": Opcode.DIVIDE,
        "<": Opcode.LESS,
        "<=": Opcode.LESS_EQUAL,
        ">": Opcode.GREATER,
        ">=": Opcode.GREATER_EQUAL,
        "==": Opcode.EQUAL,
        "!=": Opcode.NOT_EQUAL,
        "^": Opcode.POWER,
        "%": Opcode.MODULO,
        "and": Opcode.AND,
        "or": Opcode.OR,
        "not": Opcode.NOT,
        "negative": Opcode.NEGATE,
    }
)

_FUNCTIONS_NAMED_AS_OPCODES = (
    *("abs", "sign", "floor", "ceil", "trunc", "round", "min", "max", "clip", "between"),
    *("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "logit", "expit"),
    *("sin", "cos", "tan", "sinh", "cosh", "tanh", "asin", "acos", "atan"),
    *("normal_cdf", "normal_quantile"),
)
FUNCTIONS = _define_functions(
    {
        **{name: Opcode[name.upper()] for name in _FUNCTIONS_NAMED_AS_OPCODES},
        "pow": Opcode.POWER,
        "mod": Opcode.MODULO,
        "where": Opcode.SELECT,
        "gamma_log_survival": Opcode.GAMMA_LOG_SF,
        # Expanding the strata turns every sum of several terms into additions.
        "sum": Opcode.COPY,
    }
) | {"lookup": BuiltinFunction(2, None)}
VARIADIC_FUNCTIONS = ("min", "max")
SPLINE_FUNCTIONS = {"bspline": ("x", "low", "high"), "periodic_bspline": ("x", "period")}
"""The leading arguments of each spline, which any number of coefficients follow."""

DISTRIBUTIONS = {
    "binomial": BuiltinDistribution(
        {"n": COUNT, "p": PROBABILITY}, COUNT, "n * p", Opcode.BINOMIAL_LOG_DENSITY
    ),
    "poisson": BuiltinDistribution({"mean": MEAN_COUNT}, COUNT, "mean", Opcode.POISSON_LOG_DENSITY),
    "negative_binomial": BuiltinDistribution(
        {"mean": MEAN_COUNT, "size": NEGATIVE_BINOMIAL_SIZE},
        COUNT,
        "mean",
        Opcode.NEGATIVE_BINOMIAL_LOG_DENSITY,
    ),
    "beta_binomial": BuiltinDistribution(
        {"n": COUNT, "a": POSITIVE, "b": POSITIVE},
        COUNT,
        "n * a / (a + b)",
        Opcode.BETA_BINOMIAL_LOG_DENSITY,
    ),
    "rounded_normal": BuiltinDistribution(
        {"mean": FINITE, "sd": NON_NEGATIVE},
        COUNT,
        "max(mean, 0)",
        Opcode.ROUNDED_NORMAL_LOG_DENSITY,
    ),
    "normal": BuiltinDistribution(
        {"mean": FINITE, "sd": NON_NEGATIVE}, FINITE, "mean", Opcode.NORMAL_LOG_DENSITY
    ),
    "log_normal": BuiltinDistribution(
        {"mean_log": LOG_OF_NON_NEGATIVE, "sd_log": NON_NEGATIVE},
        POSITIVE,
        "exp(mean_log + sd_log^2 / 2)",
        Opcode.LOG_NORMAL_LOG_DENSITY,
    ),
    "gamma": BuiltinDistribution(
        {"shape": NON_NEGATIVE, "scale": NON_NEGATIVE},
        POSITIVE,
        "shape * scale",
        Opcode.GAMMA_LOG_DENSITY,
    ),
    "exponential": BuiltinDistribution(
        {"rate": POSITIVE}, NON_NEGATIVE, "1 / rate", Opcode.EXPONENTIAL_LOG_DENSITY
    ),
    "beta": BuiltinDistribution(
        {"a": POSITIVE, "b": POSITIVE}, PROPORTION, "a / (a + b)", Opcode.BETA_LOG_DENSITY
    ),
    "uniform": BuiltinDistribution(
        {"low": FINITE, "high": FINITE}, FINITE, "(low + high) / 2", Opcode.UNIFORM_LOG_DENSITY
    ),
}
DERIVED_DISTRIBUTIONS = {
    "student_t": DerivedDistribution(
        {"df": POSITIVE, "mean": FINITE, "scale": POSITIVE},
        FINITE,
        "mean",
        "mean + normal(0, scale) / sqrt(gamma(df / 2, 2 / df))",
    ),
    "mixture": DerivedDistribution(
        {"p": PROBABILITY, "first": FINITE, "second": FINITE},
        FINITE,
        "p * first + (1 - p) * second",
        # An invalid `p` gives a NaN, which `where` alone would take as true.
        "where(binomial(1, p), first, second) + 0 * sqrt(p * (1 - p))",
    ),
}
ALL_DISTRIBUTIONS: dict[str, BuiltinDistribution | DerivedDistribution] = {
    **DISTRIBUTIONS,
    **DERIVED_DISTRIBUTIONS,
}
