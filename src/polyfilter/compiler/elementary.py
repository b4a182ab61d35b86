"""`exp` and `log` without branches or library calls, so that loops over them vectorise.

Both are accurate to 2 ulp. Subnormal numbers are flushed to zero.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from polyfilter.compiler.kernels import define_intrinsic, inline
from polyfilter.compiler.lanes import multiply_add

_LOG2_E = 1 / math.log(2)
# ln 2 in two parts, the first with enough trailing zeros that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10
# Adding this rounds to an integer, and leaves that integer in the low bits.
_ROUNDING_OFFSET = 1.5 * 2.0**52
_EXP_SERIES = tuple(1 / math.factorial(power) for power in range(13, 1, -1))
_ATANH_SERIES = tuple(2 / power for power in range(21, 1, -2))
_SQRT_HALF_BITS = 0x3FE6A09E667F3BCD
_SMALLEST_NORMAL = 2.0**-1022


def _float_to_bits_fallback(value: float) -> Any:
    return np.float64(value).view(np.int64)


@define_intrinsic(_float_to_bits_fallback)
def float_to_bits(typing_context: Any, value: Any) -> Any:
    """Reinterpret a float64 as an int64."""
    return types.int64(types.float64), lambda _, builder, __, arguments: builder.bitcast(
        arguments[0], ir.IntType(64)
    )


def _bits_to_float_fallback(bits: Any) -> float:
    return np.int64(bits).view(np.float64)


@define_intrinsic(_bits_to_float_fallback)
def bits_to_float(typing_context: Any, bits: Any) -> Any:
    """Reinterpret an int64 as a float64."""
    return types.float64(types.int64), lambda _, builder, __, arguments: builder.bitcast(
        arguments[0], ir.DoubleType()
    )


@inline
def add_product(total: float, left: float, right: float) -> float:
    """Return `total + left * right`, with one rounding if the processor has FMA."""
    return multiply_add(left, right, total)  # type: ignore[no-any-return]


@inline
def evaluate_polynomial(coefficients: tuple[float, ...], value: float) -> float:
    """Return the polynomial at `value`, by second-order Horner's rule, which halves the latency.

    `coefficients` has an even length, and starts with the highest power.
    """
    square, odd_terms, even_terms = value * value, coefficients[0], coefficients[1]
    for index in range(2, len(coefficients), 2):
        odd_terms = multiply_add(odd_terms, square, coefficients[index])
        even_terms = multiply_add(even_terms, square, coefficients[index + 1])
    return multiply_add(odd_terms, value, even_terms)  # type: ignore[no-any-return]


@inline
def exp(value: float) -> float:
    """Return e to the power `value`, by range reduction and a Taylor series."""
    # Clamping first keeps subnormal numbers, which are slow, out of the lanes that get 0.
    clamped = -708.0 if value < -708.0 else value
    shifted = multiply_add(clamped, _LOG2_E, _ROUNDING_OFFSET)
    exponent = shifted - _ROUNDING_OFFSET
    remainder = multiply_add(exponent, -_LN2_LOW, multiply_add(exponent, -_LN2_HIGH, clamped))
    series = multiply_add(
        multiply_add(evaluate_polynomial(_EXP_SERIES, remainder), remainder, 1.0), remainder, 1.0
    )
    # 2^1024 overflows, so the scale is 2^(exponent - 1) and the series is doubled.
    result: float = (series + series) * bits_to_float((float_to_bits(shifted) + 1022) << 52)
    result = 0.0 if value < -708.0 else result
    return math.inf if value > 709.782712893384 else result


@inline
def log(value: float) -> float:
    """Return the natural logarithm of `value`, by range reduction and the atanh series."""
    bits = float_to_bits(value)
    exponent = (bits - _SQRT_HALF_BITS) >> 52
    mantissa_minus_one = bits_to_float(bits - (exponent << 52)) - 1.0
    ratio = mantissa_minus_one / (2.0 + mantissa_minus_one)
    square = ratio * ratio
    series = evaluate_polynomial(_ATANH_SERIES, square)
    log_mantissa = mantissa_minus_one - ratio * (mantissa_minus_one - series * square)
    result: float = multiply_add(
        exponent, _LN2_HIGH, multiply_add(exponent, _LN2_LOW, log_mantissa)
    )
    result = -math.inf if value < _SMALLEST_NORMAL else result
    result = math.nan if value < 0.0 else result
    return result if value < math.inf else value
