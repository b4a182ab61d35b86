"""The deterministic operations of the IR: each one's opcode, arity and scalar definition.

Every value is a float. A comparison gives 1 or 0, and any value other than 0 counts as true.
"""

import enum
import math
from collections.abc import Callable

import numpy as np

from polyfilter.compiler import inline, kernel
from polyfilter.compiler.elementary import add_product, exp, log
from polyfilter.random import densities, tails
from polyfilter.random.special import expm1, log1p


@inline
def _select_minimum(left: float, right: float) -> float:
    """Return the smaller value, or NaN if either is NaN, so that a domain check reports it."""
    return left if (left < right) | (left != left) else right


@inline
def _select_maximum(left: float, right: float) -> float:
    """Return the larger value, or NaN if either is NaN, so that a domain check reports it."""
    return left if (left > right) | (left != left) else right


@inline
def _finish_power(magnitude: float, base: float, exponent: float) -> float:
    """Return `base ** exponent`, given its `magnitude` to within rounding error."""
    has_integer_exponent = np.floor(exponent) == exponent
    # Integer powers of integers are counts, and must not be off by a rounding error.
    is_integer = has_integer_exponent & (exponent > 0.0) & (np.floor(base) == base)
    magnitude = np.rint(magnitude) if is_integer else magnitude
    signed = magnitude if np.floor(0.5 * exponent) == 0.5 * exponent else -magnitude
    result = (signed if has_integer_exponent else math.nan) if base < 0.0 else magnitude
    result = base if exponent == 1.0 else result
    return np.float64(1.0 if exponent == 0.0 else result)


@inline
def _compute_power(base: float, exponent: float) -> float:
    """Return `base ** exponent` without a library call, so that loops over it vectorise."""
    return _finish_power(exp(exponent * log(abs(base))), base, exponent)


@inline
def _add_guarded_product(total: float, x: float, y: float) -> float:
    """Return `total + x * y`, or `total` if `x` or `y` is 0."""
    return total + (0.0 if (x == 0.0) | (y == 0.0) else x * y)


@kernel
def _compute_digamma(x: float) -> float:
    """Return the derivative of the log-gamma function at `x`, which is at least 0."""
    result = 0.0
    while 0.0 <= x < 12.0:
        result, x = result - np.float64(1.0) / x, x + 1.0
    u = np.float64(1.0) / (x * x)
    series = u * (1 / 12 - u * (1 / 120 - u * (1 / 252 - u * (1 / 240 - u / 132))))
    return np.float64(result + np.log(x) - 0.5 / x - series)


@inline
def _compute_normal_cdf(value: float) -> float:
    """Return P(Z <= value) for a standard normal Z."""
    return np.float64(0.5 * math.erfc(-value / math.sqrt(2.0)))


@kernel
def _compute_normal_quantile(probability: float) -> float:
    """Return the inverse of the standard normal distribution function at `probability`."""
    tail = min(probability, 1.0 - probability)
    value = -np.sqrt(-2.0 * np.log(2.0 * tail))
    # Newton's method on the log of the smaller tail, which is concave, cannot diverge.
    for _ in range(8 if tail > 0.0 else 0):
        cdf = _compute_normal_cdf(value)
        density = np.exp(-0.5 * value * value) / math.sqrt(2.0 * math.pi)
        value -= np.log(cdf / tail) * cdf / density
    return np.float64(value if probability < 0.5 else -value)


@inline
def _round_if_near_integer(value: float) -> float:
    """Return `value` without the rounding error of a count such as `0.07 * 100`."""
    nearest: float = np.rint(value)
    return nearest if abs(value - nearest) <= 1e-9 + 1e-15 * abs(value) else value


@inline
def _compute_time_modulo(x: float, y: float, tolerance: float) -> float:
    """Return `x` modulo `y`, or 0 if `x` falls short of a multiple by at most `tolerance`."""
    remainder: float = x - y * np.floor(x / y)
    return 0.0 if abs(y - remainder) <= tolerance else remainder


def _bind_tail(
    arity: int, function: Callable[..., float], is_upper: bool
) -> tuple[int, Callable[..., float]]:
    """Return the definition of the opcode that computes one tail with `function`."""
    if arity == 2:
        return arity, inline(lambda limit, a: function(limit, a, is_upper))
    if arity == 3:
        return arity, inline(lambda limit, a, b: function(limit, a, b, is_upper))
    return arity, inline(lambda limit, a, b, c: function(limit, a, b, c, is_upper))


class Opcode(enum.Enum):
    """A pure operation. `function` maps `arity` floats to a float, and kernels can call it."""

    def __init__(self, arity: int, function: Callable[..., float]) -> None:
        self.arity, self.function = arity, function

    def __str__(self) -> str:
        return self.name.lower()

    # The default pickles a member by its value, which holds a lambda.
    __reduce_ex__ = enum.pickle_by_enum_name  # type: ignore[assignment]

    COPY = 1, inline(lambda x: x)
    NEGATE = 1, inline(lambda x: -x)
    ADD = 2, inline(lambda x, y: x + y)
    SUBTRACT = 2, inline(lambda x, y: x - y)
    MULTIPLY = 2, inline(lambda x, y: x * y)
    DIVIDE = 2, inline(lambda x, y: x / y)
    MODULO = 2, inline(lambda x, y: x - y * np.floor(x / y))
    ADD_PRODUCT = 3, inline(lambda total, x, y: np.float64(add_product(total, x, y)))
    # The chain rule's sum: a factor of 0 cancels an infinite one, as in a branch that is not taken.
    ADD_GUARDED_PRODUCT = 3, _add_guarded_product
    MULTIPLY_ABS = 2, inline(lambda x, y: abs(x) * y)
    FRACTION = 2, inline(lambda part, total: part / total if total > 0.0 else 0.0)

    LESS = 2, inline(lambda x, y: np.float64(x < y))
    LESS_EQUAL = 2, inline(lambda x, y: np.float64(x <= y))
    GREATER = 2, inline(lambda x, y: np.float64(x > y))
    GREATER_EQUAL = 2, inline(lambda x, y: np.float64(x >= y))
    EQUAL = 2, inline(lambda x, y: np.float64(x == y))
    NOT_EQUAL = 2, inline(lambda x, y: np.float64(x != y))
    BETWEEN = 3, inline(lambda x, low, high: np.float64((low <= x) & (x <= high)))
    AND = 2, inline(lambda x, y: np.float64((x != 0.0) & (y != 0.0)))
    OR = 2, inline(lambda x, y: np.float64((x != 0.0) | (y != 0.0)))
    NOT = 1, inline(lambda x: np.float64(x == 0.0))
    SELECT = 3, inline(lambda condition, x, y: x if condition != 0.0 else y)

    MIN = 2, _select_minimum
    MAX = 2, _select_maximum
    CLIP = 3, inline(lambda x, low, high: _select_minimum(_select_maximum(x, low), high))
    LIMIT_TO_AVAILABLE = 2, inline(lambda x, limit: _select_minimum(x, _select_maximum(limit, 0.0)))
    ABS = 1, inline(lambda x: abs(x))
    SIGN = 1, inline(lambda x: np.sign(x))
    FLOOR = 1, inline(lambda x: np.floor(x))
    CEIL = 1, inline(lambda x: np.ceil(x))
    TRUNC = 1, inline(lambda x: np.trunc(x))
    ROUND = 1, inline(lambda x: np.rint(x))
    ROUND_IF_NEAR_INTEGER = 1, _round_if_near_integer

    # A bound on the rounding error of `x`, which is computed from the time `t`.
    TIME_TOLERANCE = (
        3,
        inline(lambda x, t, dt: min(1e-13 * (abs(x) + abs(t)) + 1e-9 * dt, 1e-3 * dt)),
    )
    SNAP = 3, inline(lambda x, target, tolerance: target if abs(x - target) <= tolerance else x)
    TIME_MODULO = 3, _compute_time_modulo

    SQRT = 1, inline(lambda x: np.sqrt(x))
    SQUARE = 1, inline(lambda x: x * x)
    CUBE = 1, inline(lambda x: x * x * x)
    POWER = 2, _compute_power
    FINISH_POWER = 3, _finish_power
    # The C library's power is accurate to the last digit, but does not vectorise.
    LIBRARY_POWER = 2, inline(lambda base, exponent: np.power(base, exponent))
    EXP = 1, inline(lambda x: np.float64(exp(x)))
    EXPM1 = 1, inline(lambda x: np.float64(expm1(x)))
    EXPONENTIAL_CDF = 1, inline(lambda x: -expm1(-x))
    LOG = 1, inline(lambda x: np.float64(log(x)))
    LOG1P = 1, inline(lambda x: np.float64(log1p(x)))
    LOG2 = 1, inline(lambda x: np.log2(x))
    LOG10 = 1, inline(lambda x: np.log10(x))
    LOGIT = 1, inline(lambda x: np.float64(log(x / (1.0 - x))))
    EXPIT = 1, inline(lambda x: np.float64(1.0 / (1.0 + exp(-x))))

    SIN = 1, inline(lambda x: np.sin(x))
    COS = 1, inline(lambda x: np.cos(x))
    TAN = 1, inline(lambda x: np.tan(x))
    SINH = 1, inline(lambda x: np.sinh(x))
    COSH = 1, inline(lambda x: np.cosh(x))
    TANH = 1, inline(lambda x: np.tanh(x))
    ASIN = 1, inline(lambda x: np.arcsin(x))
    ACOS = 1, inline(lambda x: np.arccos(x))
    ATAN = 1, inline(lambda x: np.arctan(x))

    DIGAMMA = 1, _compute_digamma
    NORMAL_CDF = 1, _compute_normal_cdf
    NORMAL_QUANTILE = 1, _compute_normal_quantile

    # Each takes the observed value, and then the parameters of the distribution.
    BETA_LOG_DENSITY = 3, densities.compute_beta_log_density
    BETA_BINOMIAL_LOG_DENSITY = 4, densities.compute_beta_binomial_log_density
    BINOMIAL_LOG_DENSITY = 3, densities.compute_binomial_log_density
    EXPONENTIAL_LOG_DENSITY = 2, densities.compute_exponential_log_density
    GAMMA_LOG_DENSITY = 3, densities.compute_gamma_log_density
    LOG_NORMAL_LOG_DENSITY = 3, densities.compute_log_normal_log_density
    NEGATIVE_BINOMIAL_LOG_DENSITY = 3, densities.compute_negative_binomial_log_density
    NORMAL_LOG_DENSITY = 3, densities.compute_normal_log_density
    POISSON_LOG_DENSITY = 2, densities.compute_poisson_log_density
    ROUNDED_NORMAL_LOG_DENSITY = 3, densities.compute_rounded_normal_log_density
    UNIFORM_LOG_DENSITY = 3, densities.compute_uniform_log_density

    # Each takes a limit, and then the parameters: log P(X <= limit), or log P(X > limit).
    BETA_LOG_CDF = _bind_tail(3, tails.compute_beta_log_tail, False)
    BETA_LOG_SF = _bind_tail(3, tails.compute_beta_log_tail, True)
    BETA_BINOMIAL_LOG_CDF = _bind_tail(4, tails.compute_beta_binomial_log_tail, False)
    BETA_BINOMIAL_LOG_SF = _bind_tail(4, tails.compute_beta_binomial_log_tail, True)
    BINOMIAL_LOG_CDF = _bind_tail(3, tails.compute_binomial_log_tail, False)
    BINOMIAL_LOG_SF = _bind_tail(3, tails.compute_binomial_log_tail, True)
    EXPONENTIAL_LOG_CDF = _bind_tail(2, tails.compute_exponential_log_tail, False)
    EXPONENTIAL_LOG_SF = _bind_tail(2, tails.compute_exponential_log_tail, True)
    GAMMA_LOG_CDF = _bind_tail(3, tails.compute_gamma_log_tail, False)
    GAMMA_LOG_SF = _bind_tail(3, tails.compute_gamma_log_tail, True)
    LOG_NORMAL_LOG_CDF = _bind_tail(3, tails.compute_log_normal_log_tail, False)
    LOG_NORMAL_LOG_SF = _bind_tail(3, tails.compute_log_normal_log_tail, True)
    NEGATIVE_BINOMIAL_LOG_CDF = _bind_tail(3, tails.compute_negative_binomial_log_tail, False)
    NEGATIVE_BINOMIAL_LOG_SF = _bind_tail(3, tails.compute_negative_binomial_log_tail, True)
    NORMAL_LOG_CDF = _bind_tail(3, tails.compute_normal_log_tail, False)
    NORMAL_LOG_SF = _bind_tail(3, tails.compute_normal_log_tail, True)
    POISSON_LOG_CDF = _bind_tail(2, tails.compute_poisson_log_tail, False)
    POISSON_LOG_SF = _bind_tail(2, tails.compute_poisson_log_tail, True)
    ROUNDED_NORMAL_LOG_CDF = _bind_tail(3, tails.compute_rounded_normal_log_tail, False)
    ROUNDED_NORMAL_LOG_SF = _bind_tail(3, tails.compute_rounded_normal_log_tail, True)
    UNIFORM_LOG_CDF = _bind_tail(3, tails.compute_uniform_log_tail, False)
    UNIFORM_LOG_SF = _bind_tail(3, tails.compute_uniform_log_tail, True)


IEEE_EXACT_OPCODES = frozenset(
    {Opcode.COPY, Opcode.NEGATE, Opcode.ADD, Opcode.SUBTRACT, Opcode.MULTIPLY, Opcode.DIVIDE}
    | {Opcode.MODULO, Opcode.MULTIPLY_ABS, Opcode.FRACTION}
    | {Opcode.LESS, Opcode.LESS_EQUAL, Opcode.GREATER, Opcode.GREATER_EQUAL, Opcode.EQUAL}
    | {Opcode.NOT_EQUAL, Opcode.BETWEEN, Opcode.AND, Opcode.OR, Opcode.NOT, Opcode.SELECT}
    | {Opcode.MIN, Opcode.MAX, Opcode.ABS, Opcode.FLOOR, Opcode.CEIL, Opcode.TRUNC, Opcode.ROUND}
    | {Opcode.ROUND_IF_NEAR_INTEGER, Opcode.SQRT, Opcode.SQUARE, Opcode.CUBE, Opcode.FINISH_POWER}
)
"""Operations whose bits IEEE 754 fixes, and which call no kernel, so that Python can fold them."""
