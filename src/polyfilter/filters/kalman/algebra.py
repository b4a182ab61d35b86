"""Kernels that transform and condition a Gaussian, with the block layout of `program`."""

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu.scalar_program import FIRST_VARIABLE_REGISTER
from polyfilter.compiler import inline_leaf, lanes, leaf
from polyfilter.compiler.lanes import LANE_COUNT, Lanes
from polyfilter.filters.kalman.program import (
    BLOCK_LENGTH,
    BLOCK_START,
    ENTRY_DRAW_START,
    ENTRY_REGISTER,
    ENTRY_VARIABLE,
    FORM_ENTRY_START,
    FORM_ENTRY_STOP,
    FORM_OFFSET,
    FORM_VARIABLE,
)

# Above this ratio of state to measurement variance, the short update loses too many digits.
_MAX_SHORT_UPDATE_RATIO = 1e4


@inline_leaf
def evaluate_form(forms: IntArray, form: int, entries: IntArray, registers: FloatArray) -> float:
    """Return affine form number `form` at the mean, which is in the variables' `registers`."""
    total = registers[forms[form, FORM_OFFSET]]
    for entry in range(
        np.uint64(forms[form, FORM_ENTRY_START]), np.uint64(forms[form, FORM_ENTRY_STOP])
    ):
        variable = np.uint64(FIRST_VARIABLE_REGISTER + entries[entry, ENTRY_VARIABLE])
        total += registers[np.uint64(entries[entry, ENTRY_REGISTER])] * registers[variable]
    return np.float64(total)


@inline_leaf
def combine_rows(
    forms: IntArray,
    form: int,
    entries: IntArray,
    registers: FloatArray,
    matrix: FloatArray,
    length: int,
    out: FloatArray,
) -> None:
    """Write the coefficients of `form` times the first `length` columns of `matrix` to `out`."""
    start, stop = forms[form, FORM_ENTRY_START], forms[form, FORM_ENTRY_STOP]

    def load_product(entry: int, column: int) -> Lanes:
        """Return the coefficient of `entry` times its row of `matrix`, from `column`."""
        row, factor = _read_entry(entries, entry, registers)
        values = lanes.load_masked(
            matrix, np.int64(row) * matrix.shape[1] + column, length - column
        )
        return lanes.broadcast_scalar(factor) * values

    for column in range(0, length, LANE_COUNT):
        total, entry = lanes.broadcast_scalar(0.0), start
        # Adding four products at a time hides the latency of the addition.
        while entry + 4 <= stop:
            total = total + (
                (load_product(entry, column) + load_product(entry + 1, column))
                + (load_product(entry + 2, column) + load_product(entry + 3, column))
            )
            entry += 4
        for remaining in range(entry, stop):
            total = total + load_product(remaining, column)
        lanes.store_masked(out, column, total, length - column)


@leaf
def multiply_rows(
    forms: IntArray,
    entries: IntArray,
    blocks: IntArray,
    registers: FloatArray,
    matrix: FloatArray,
    spare: FloatArray,
    is_triangular: bool,
) -> None:
    """Multiply `matrix` from the left by the coefficients of `forms`, which replace their rows.

    If `is_triangular`, the result is valid only up to the diagonal.
    """
    for form in range(len(forms)):
        variable = forms[form, FORM_VARIABLE]
        diagonal = variable - blocks[variable, BLOCK_START]
        length = diagonal + 1 if is_triangular else blocks[variable, BLOCK_LENGTH]
        combine_rows(forms, form, entries, registers, matrix, length, spare[variable])
    for form in range(len(forms)):
        variable = np.uint64(forms[form, FORM_VARIABLE])
        for column in range(blocks[variable, BLOCK_LENGTH]):
            matrix[variable, column] = spare[variable, column]


@leaf
def transform_covariance(
    forms: IntArray,
    entries: IntArray,
    noise_start: int,
    noise_stop: int,
    blocks: IntArray,
    registers: FloatArray,
    covariance: FloatArray,
    spare: FloatArray,
) -> None:
    """Replace `covariance` P by F P F' + G G', for the `forms` F and the noise entries G."""
    multiply_rows(forms, entries, blocks, registers, covariance, spare, False)
    for variable in range(len(blocks)):
        start = np.uint64(blocks[variable, BLOCK_START])
        diagonal = np.uint64(variable) - start
        for column in range(diagonal):
            lower = covariance[variable, column]
            covariance[variable, column] = covariance[start + column, diagonal]
            covariance[start + column, diagonal] = lower
    multiply_rows(forms, entries, blocks, registers, covariance, spare, True)
    for entry in range(noise_start, noise_stop):
        row, factor = _read_entry(entries, entry, registers)
        start = np.uint64(blocks[row, BLOCK_START])
        for other in range(entries[entry, ENTRY_DRAW_START], entry + 1):
            other_row, other_factor = _read_entry(entries, other, registers)
            covariance[row, other_row - start] += factor * other_factor
    for variable in range(len(blocks)):
        start = np.uint64(blocks[variable, BLOCK_START])
        diagonal = np.uint64(variable) - start
        for column in range(diagonal):
            covariance[start + column, diagonal] = covariance[variable, column]


@leaf
def compute_form_variance(
    forms: IntArray,
    form: int,
    entries: IntArray,
    blocks: IntArray,
    registers: FloatArray,
    covariance: FloatArray,
    cross_covariance: FloatArray,
) -> float:
    """Return the variance of `form`, and write its `cross_covariance` with its block."""
    variable, variance = forms[form, FORM_VARIABLE], 0.0
    start, length = blocks[variable, BLOCK_START], blocks[variable, BLOCK_LENGTH]
    combine_rows(forms, form, entries, registers, covariance, length, cross_covariance)
    for entry in range(forms[form, FORM_ENTRY_START], forms[form, FORM_ENTRY_STOP]):
        row, factor = _read_entry(entries, entry, registers)
        variance += factor * cross_covariance[row - np.uint64(start)]
    return 0.0 if variance < 0.0 else variance


@leaf
def condition_covariance(
    forms: IntArray,
    form: int,
    entries: IntArray,
    blocks: IntArray,
    registers: FloatArray,
    noise_variance: float,
    covariance: FloatArray,
    gain: FloatArray,
    scratch: FloatArray,
) -> float:
    """Condition `covariance` on a measurement of `form` with `noise_variance`.

    Write the Kalman `gain` for its block, and return the innovation's variance.
    """
    variable = forms[form, FORM_VARIABLE]
    start, length = np.uint64(blocks[variable, BLOCK_START]), blocks[variable, BLOCK_LENGTH]
    state_variance = compute_form_variance(
        forms, form, entries, blocks, registers, covariance, scratch
    )
    variance = state_variance + noise_variance
    precision = 1.0 / variance if variance > 0.0 else 0.0
    for column in range(length):
        gain[column] = scratch[column] * precision
    for column in range(0, length, LANE_COUNT):
        count = length - column
        cross_covariance = lanes.load_masked(scratch, column, count)
        for row in range(length):
            index = (np.int64(start) + row) * covariance.shape[1] + column
            # This order of operations keeps the matrix exactly symmetric.
            change = lanes.broadcast_scalar(scratch[row]) * cross_covariance
            change = change * lanes.broadcast_scalar(precision)
            updated = lanes.load_masked(covariance, index, count) - change
            lanes.store_masked(covariance, index, updated, count)
    if state_variance > _MAX_SHORT_UPDATE_RATIO * noise_variance:
        # Joseph's form adds terms that cancel exactly, except for the rounding error above.
        combine_rows(forms, form, entries, registers, covariance, length, scratch)
        residual = 0.0
        for column in range(length):
            scratch[column] -= noise_variance * gain[column]
        for entry in range(forms[form, FORM_ENTRY_START], forms[form, FORM_ENTRY_STOP]):
            source, factor = _read_entry(entries, entry, registers)
            residual += factor * scratch[source - start]
        for row in range(np.uint64(length)):
            for column in range(length):
                correction = scratch[row] * gain[column] + gain[row] * scratch[column]
                covariance[start + row, column] -= correction - gain[row] * gain[column] * residual
    return variance


@inline_leaf
def _read_entry(entries: IntArray, entry: int, registers: FloatArray) -> tuple[np.uint64, float]:
    """Return the variable and the coefficient of `entry`."""
    index = np.uint64(entry)
    coefficient = registers[np.uint64(entries[index, ENTRY_REGISTER])]
    return np.uint64(entries[index, ENTRY_VARIABLE]), coefficient
