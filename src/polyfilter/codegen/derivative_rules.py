"""The partial derivatives of the IR's operations, as IR."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from polyfilter.codegen.ir import Constant, Value
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.section_builder import SectionBuilder
from polyfilter.random.densities import MAX_NEGATIVE_BINOMIAL_SIZE

type Operand = Term | float
type DerivativeRule = Callable[..., tuple[Operand | None, ...]]
"""Maps an operation's result and arguments to its partial derivative in each argument.

None stands for a derivative without a rule, which a central difference replaces.
"""


@dataclass(frozen=True)
class Term:
    """A `value` whose arithmetic operators emit instructions with `builder`."""

    builder: SectionBuilder
    value: Value

    def emit_operation(self, opcode: Opcode, *arguments: Operand) -> Term:
        """Return the result of `opcode` on `arguments`."""
        return Term(self.builder, self.builder.emit_operation(opcode, *map(to_value, arguments)))

    def apply_opcode(self, opcode: Opcode, *others: Operand) -> Term:
        """Return the result of `opcode` on this term and `others`."""
        return self.emit_operation(opcode, self, *others)

    def __neg__(self) -> Term:
        return self.apply_opcode(Opcode.NEGATE)

    def __add__(self, other: Operand) -> Term:
        return self.apply_opcode(Opcode.ADD, other)

    def __sub__(self, other: Operand) -> Term:
        return self.apply_opcode(Opcode.SUBTRACT, other)

    def __rsub__(self, other: float) -> Term:
        return self.emit_operation(Opcode.SUBTRACT, other, self)

    def __mul__(self, other: Operand) -> Term:
        return self.apply_opcode(Opcode.MULTIPLY, other)

    def __truediv__(self, other: Operand) -> Term:
        return self.apply_opcode(Opcode.DIVIDE, other)

    def __rtruediv__(self, other: float) -> Term:
        return self.emit_operation(Opcode.DIVIDE, other, self)


def to_value(operand: Operand) -> Value:
    """Return the IR value of a term or a number."""
    return operand.value if isinstance(operand, Term) else Constant(float(operand))


def _emit_guarded_product(left: Term, right: Term) -> Term:
    """Return `left * right`, which is 0 if either is 0, even if the other is infinite."""
    return left.emit_operation(Opcode.ADD_GUARDED_PRODUCT, 0.0, left, right)


def _emit_log(term: Term) -> Term:
    return term.apply_opcode(Opcode.LOG)


def _emit_digamma(term: Term) -> Term:
    return term.apply_opcode(Opcode.DIGAMMA)


def _emit_density_ratio(value: Term, mean: Operand, sd: Operand, log_divisor: Operand) -> Term:
    """Return the normal density at `value`, divided by `exp(log_divisor)`."""
    log_density = value.apply_opcode(Opcode.NORMAL_LOG_DENSITY, mean, sd)
    return (log_density - log_divisor).apply_opcode(Opcode.EXP)


def _split_by_condition(condition: Term) -> tuple[Term, Term]:
    """Return 1 and 0 where `condition` is true, and 0 and 1 elsewhere."""
    is_false = condition.apply_opcode(Opcode.NOT)
    return 1.0 - is_false, is_false


def _differentiate_clip(_: Term, x: Term, low: Term, high: Term) -> tuple[Term, ...]:
    is_above_low, is_at_low = _split_by_condition(x.apply_opcode(Opcode.GREATER, low))
    raised = x.apply_opcode(Opcode.MAX, low)
    is_below_high, is_at_high = _split_by_condition(raised.apply_opcode(Opcode.LESS, high))
    return is_above_low * is_below_high, is_at_low * is_below_high, is_at_high


def _differentiate_limit(_: Term, x: Term, limit: Term) -> tuple[Term, ...]:
    is_within = x.apply_opcode(Opcode.LESS, limit.apply_opcode(Opcode.MAX, 0.0))
    return is_within, (1.0 - is_within) * limit.apply_opcode(Opcode.GREATER, 0.0)


def _differentiate_power(result: Term, base: Term, exponent: Term) -> tuple[Term, ...]:
    return (
        _emit_guarded_product(exponent, base.apply_opcode(Opcode.POWER, exponent - 1.0)),
        _emit_guarded_product(result, _emit_log(base.apply_opcode(Opcode.ABS))),
    )


def _differentiate_normal(value: Term, mean: Term, sd: Term) -> tuple[Term | None, ...]:
    z_score = (value - mean) / sd
    return None, z_score / sd, (z_score * z_score - 1.0) / sd


def _differentiate_normal_tail(
    sign: float, result: Term, limit: Term, mean: Term, sd: Term
) -> tuple[Term | None, ...]:
    """Differentiate the log of the upper tail if `sign` is 1, or of the lower tail if it is -1."""
    by_mean = _emit_density_ratio(limit, mean, sd, result) * sign
    return None, by_mean, _emit_guarded_product(by_mean, (limit - mean) / sd)


def _differentiate_rounded_normal(
    result: Term, count: Term, mean: Term, sd: Term
) -> tuple[Term | None, ...]:
    low, high = count - 0.5, count + 0.5
    # Every negative variate rounds to 0, so that count has no lower edge.
    at_low = count.apply_opcode(Opcode.SELECT, _emit_density_ratio(low, mean, sd, result), 0.0)
    at_high = _emit_density_ratio(high, mean, sd, result)
    return None, at_low - at_high, (at_low * (low - mean) - at_high * (high - mean)) / sd


def _differentiate_negative_binomial(
    _: Term, count: Term, mean: Term, size: Term
) -> tuple[Term | None, ...]:
    size = size.apply_opcode(Opcode.MIN, MAX_NEGATIVE_BINOMIAL_SIZE)
    by_mean = _emit_guarded_product(count, 1.0 / mean) - (count + size) / (mean + size)
    by_size = _emit_digamma(count + size) - _emit_digamma(size)
    by_size += (mean - count) / (mean + size) - (mean / size).apply_opcode(Opcode.LOG1P)
    return None, by_mean, by_size


def _differentiate_beta_binomial(
    _: Term, count: Term, n: Term, a: Term, b: Term
) -> tuple[Operand | None, ...]:
    shared = _emit_digamma(a + b) - _emit_digamma(a + b + n)
    by_a = shared + _emit_digamma(a + count) - _emit_digamma(a)
    return None, 0.0, by_a, shared + _emit_digamma(b + (n - count)) - _emit_digamma(b)


PIECEWISE_CONSTANT_OPCODES = frozenset(
    {Opcode.LESS, Opcode.LESS_EQUAL, Opcode.GREATER, Opcode.GREATER_EQUAL, Opcode.EQUAL}
    | {Opcode.NOT_EQUAL, Opcode.BETWEEN, Opcode.AND, Opcode.OR, Opcode.NOT, Opcode.SIGN}
    | {Opcode.FLOOR, Opcode.CEIL, Opcode.TRUNC, Opcode.ROUND}
)
DISCONTINUOUS_OPCODES = PIECEWISE_CONSTANT_OPCODES | {
    Opcode.MODULO,
    Opcode.TIME_MODULO,
    Opcode.UNIFORM_LOG_DENSITY,
}

# In each rule, `y` is the operation's result. The trial count of a binomial is an integer.
DERIVATIVE_RULES: dict[Opcode, DerivativeRule] = {
    **dict.fromkeys(PIECEWISE_CONSTANT_OPCODES, lambda y, *arguments: (0.0,) * len(arguments)),
    Opcode.COPY: lambda y, x: (1.0,),
    Opcode.NEGATE: lambda y, x: (-1.0,),
    Opcode.ADD: lambda y, a, b: (1.0, 1.0),
    Opcode.SUBTRACT: lambda y, a, b: (1.0, -1.0),
    Opcode.MULTIPLY: lambda y, a, b: (b, a),
    Opcode.DIVIDE: lambda y, a, b: (1.0 / b, y * (-1.0 / b)),
    Opcode.MODULO: lambda y, a, b: (1.0, (y - a) / b),
    Opcode.ADD_PRODUCT: lambda y, total, a, b: (1.0, b, a),
    Opcode.MULTIPLY_ABS: lambda y, a, b: (
        a.apply_opcode(Opcode.SIGN) * b,
        a.apply_opcode(Opcode.ABS),
    ),
    Opcode.FRACTION: lambda y, part, total: (
        y.emit_operation(Opcode.FRACTION, 1.0, total),
        -y.apply_opcode(Opcode.FRACTION, total),
    ),
    Opcode.SELECT: lambda y, condition, a, b: (0.0, *_split_by_condition(condition)),
    Opcode.MIN: lambda y, a, b: _split_by_condition(a.apply_opcode(Opcode.LESS, b)),
    Opcode.MAX: lambda y, a, b: _split_by_condition(a.apply_opcode(Opcode.GREATER, b)),
    Opcode.CLIP: _differentiate_clip,
    Opcode.LIMIT_TO_AVAILABLE: _differentiate_limit,
    Opcode.ABS: lambda y, x: (x.apply_opcode(Opcode.SIGN),),
    Opcode.ROUND_IF_NEAR_INTEGER: lambda y, x: (1.0,),
    Opcode.TIME_TOLERANCE: lambda y, x, time, step_size: (0.0, 0.0, 0.0),
    Opcode.SNAP: lambda y, x, target, tolerance: (1.0, 0.0, 0.0),
    Opcode.TIME_MODULO: lambda y, a, b, tolerance: (1.0, (y - a) / b, 0.0),
    Opcode.SQRT: lambda y, x: (0.5 / y,),
    Opcode.SQUARE: lambda y, x: (x * 2.0,),
    Opcode.CUBE: lambda y, x: (x * x * 3.0,),
    Opcode.POWER: _differentiate_power,
    Opcode.LIBRARY_POWER: _differentiate_power,
    Opcode.FINISH_POWER: lambda y, magnitude, base, exponent: (
        0.0,
        *_differentiate_power(y, base, exponent),
    ),
    Opcode.EXP: lambda y, x: (y,),
    Opcode.EXPM1: lambda y, x: (x.apply_opcode(Opcode.EXP),),
    Opcode.EXPONENTIAL_CDF: lambda y, x: (1.0 - y,),
    Opcode.LOG: lambda y, x: (1.0 / x,),
    Opcode.LOG1P: lambda y, x: (1.0 / (x + 1.0),),
    Opcode.LOG2: lambda y, x: (math.log2(math.e) / x,),
    Opcode.LOG10: lambda y, x: (math.log10(math.e) / x,),
    Opcode.LOGIT: lambda y, x: (1.0 / (x * (1.0 - x)),),
    Opcode.EXPIT: lambda y, x: (y * (1.0 - y),),
    Opcode.SIN: lambda y, x: (x.apply_opcode(Opcode.COS),),
    Opcode.COS: lambda y, x: (-x.apply_opcode(Opcode.SIN),),
    Opcode.TAN: lambda y, x: (y * y + 1.0,),
    Opcode.SINH: lambda y, x: (x.apply_opcode(Opcode.COSH),),
    Opcode.COSH: lambda y, x: (x.apply_opcode(Opcode.SINH),),
    Opcode.TANH: lambda y, x: (1.0 - y * y,),
    Opcode.ASIN: lambda y, x: (1.0 / (1.0 - x * x).apply_opcode(Opcode.SQRT),),
    Opcode.ACOS: lambda y, x: (-1.0 / (1.0 - x * x).apply_opcode(Opcode.SQRT),),
    Opcode.ATAN: lambda y, x: (1.0 / (x * x + 1.0),),
    Opcode.NORMAL_CDF: lambda y, x: (_emit_density_ratio(x, 0.0, 1.0, 0.0),),
    Opcode.NORMAL_QUANTILE: lambda y, x: (1.0 / _emit_density_ratio(y, 0.0, 1.0, 0.0),),
    Opcode.BETA_LOG_DENSITY: lambda y, x, a, b: (
        None,
        _emit_log(x) + (_emit_digamma(a + b) - _emit_digamma(a)),
        _emit_log(1.0 - x) + (_emit_digamma(a + b) - _emit_digamma(b)),
    ),
    Opcode.BETA_BINOMIAL_LOG_DENSITY: _differentiate_beta_binomial,
    Opcode.BINOMIAL_LOG_DENSITY: lambda y, count, n, p: (
        None,
        0.0,
        _emit_guarded_product(count, 1.0 / p) - _emit_guarded_product(n - count, 1.0 / (1.0 - p)),
    ),
    Opcode.EXPONENTIAL_LOG_DENSITY: lambda y, x, rate: (None, 1.0 / rate - x),
    Opcode.GAMMA_LOG_DENSITY: lambda y, x, shape, scale: (
        None,
        _emit_log(x / scale) - _emit_digamma(shape),
        (x / scale - shape) / scale,
    ),
    Opcode.LOG_NORMAL_LOG_DENSITY: lambda y, x, *rest: _differentiate_normal(_emit_log(x), *rest),
    Opcode.NEGATIVE_BINOMIAL_LOG_DENSITY: _differentiate_negative_binomial,
    Opcode.NORMAL_LOG_DENSITY: lambda y, *arguments: _differentiate_normal(*arguments),
    Opcode.POISSON_LOG_DENSITY: lambda y, count, mean: (
        None,
        _emit_guarded_product(count, 1.0 / mean) - 1.0,
    ),
    Opcode.ROUNDED_NORMAL_LOG_DENSITY: _differentiate_rounded_normal,
    Opcode.UNIFORM_LOG_DENSITY: lambda y, x, low, high: (
        0.0,
        1.0 / (high - low),
        1.0 / (low - high),
    ),
    Opcode.NORMAL_LOG_CDF: lambda *terms: _differentiate_normal_tail(-1.0, *terms),
    Opcode.NORMAL_LOG_SF: lambda *terms: _differentiate_normal_tail(1.0, *terms),
    Opcode.LOG_NORMAL_LOG_CDF: lambda y, limit, *rest: _differentiate_normal_tail(
        -1.0, y, _emit_log(limit), *rest
    ),
    Opcode.LOG_NORMAL_LOG_SF: lambda y, limit, *rest: _differentiate_normal_tail(
        1.0, y, _emit_log(limit), *rest
    ),
}
