"""The Kalman filter as a sequence of boxes, which reads the same tape as a particle filter.

Measurements are assimilated one at a time (Durbin and Koopman's univariate treatment), so missing
values need no special case and no matrix is inverted.
"""

import math
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu import kernel_abi as abi
from polyfilter.backends.cpu.scalar_program import (
    FIRST_VARIABLE_REGISTER,
    STEP_REGISTER,
    TIME_REGISTER,
    execute_instructions,
)
from polyfilter.compiler import Stage, inline_leaf
from polyfilter.filters.fields import FIELDS, OBSERVATIONS
from polyfilter.filters.kalman import algebra
from polyfilter.filters.kalman import program as columns
from polyfilter.filters.kalman.program import KalmanCode
from polyfilter.filters.kalman.stages import leaf_stage
from polyfilter.filters.particle_filters import record
from polyfilter.protocols.boxes import ModelBoxes
from polyfilter.random.special import LOG_SQRT_TWO_PI
from polyfilter.timeline import tape as tape_columns

PREDICTED, FILTERED, SMOOTHED = range(3)

# A covariance that changes by less than this, on the scale of correlations, is a fixed point.
_STEADY_TOLERANCE = 1e-14
# A measurement without variance must match its prediction to this relative error.
_POINT_MASS_TOLERANCE = 1e-12
# The columns of `innovations`.
_VARIANCE, _LOG_NORMALISER = range(2)


class KalmanModel(NamedTuple):
    """The `code` and input curves of one series. It `can_skip` rows in the steady state."""

    code: KalmanCode
    knots: FloatArray
    curve_offsets: IntArray
    can_skip: bool


class KalmanWorkspace(NamedTuple):
    """Buffers, and what the steady state reuses from the last row that was computed.

    That row started from `initial_covariance`. It gave each term's `gains` (terms, block width)
    and `innovations` (terms, 2). `lagged_covariance` is Cov(state, state at the start of the row),
    and has no rows unless the smoother needs it.
    """

    spare: FloatArray
    spare_mean: FloatArray
    initial_covariance: FloatArray
    lagged_covariance: FloatArray
    gains: FloatArray
    innovations: FloatArray


class KalmanHistory(NamedTuple):
    """`PREDICTED`, `FILTERED` and `SMOOTHED` moments, in arrays that have no steps if unneeded.

    `means` and `variances` are (3, steps, variables), and `covariances` has a further axis. Until
    the smoother runs, its slot of `covariances` holds the next step's `lagged_covariance`.
    `observations` (steps, streams, 2) holds predicted means and variances.
    In the steady state a step has no covariances of its own, but those of its `source_steps`.
    """

    means: FloatArray
    variances: FloatArray
    covariances: FloatArray
    observations: FloatArray
    source_steps: IntArray


_FIELDS = FIELDS | {
    "registers": poly.Named("ℝ^n"),
    "covariance": poly.Named("ℝ^(n×n)"),
    "moments": poly.Named("(List ◁ Gauss)"),
    **dict.fromkeys(("workspace", "is_steady", "tape_rows"), poly.Named("1")),
}


def box(update: Stage, returns: str | tuple[str, ...] = ()) -> poly.Lens:
    """Wrap `update` as a box over the fields of a Kalman filter. `registers` holds the mean."""
    return poly.box(update, _FIELDS, returns, takes=("row", OBSERVATIONS))


@leaf_stage
def load_row(
    model: KalmanModel,
    registers: FloatArray,
    tape_rows: FloatArray,
    is_steady: bool,
    step: int,
    row: FloatArray,
) -> tuple[bool, float]:
    """Compute the coefficients that `row` changes, and return `is_steady` and `increment`.

    The steady state lasts while the rows have the same steps, values and missing cells. The
    increment of the log-likelihood is NaN after a domain error.
    """
    code, previous = model.code, tape_rows[max(step - 1, 0)]
    first_value_column = tape_columns.TAPE_FIRST_STREAM + code.term_count
    step_size = row[tape_columns.TAPE_STEP_SIZE]
    is_changed = step == 0 or step_size != registers[STEP_REGISTER]
    registers[STEP_REGISTER] = step_size
    for column in range(first_value_column, len(row)):
        is_changed |= row[column] != previous[column]
        registers[code.first_row_value_register + column - first_value_column] = row[column]
    is_steady &= not (is_changed or previous[tape_columns.TAPE_RESTART])
    for column in range(tape_columns.TAPE_FIRST_STEP, tape_columns.TAPE_FIRST_STREAM):
        is_steady &= row[column] == previous[column]
    for column in range(tape_columns.TAPE_FIRST_STREAM, first_value_column):
        is_steady &= math.isnan(row[column]) == math.isnan(previous[column])
    is_valid = not is_changed or _execute_range(model, 0, code.invariant_count, registers)
    return is_steady, 0.0 if is_valid else math.nan


@leaf_stage
def predict(
    model: KalmanModel,
    registers: FloatArray,
    covariance: FloatArray,
    workspace: KalmanWorkspace,
    is_steady: bool,
    increment: float,
    row: FloatArray,
) -> float:
    """Advance the mean and covariance through the steps of `row`, and return `increment`."""
    code, lagged, spare = model.code, workspace.lagged_covariance, workspace.spare
    entries, blocks, spare_mean = code.entries, code.blocks, workspace.spare_mean
    if not is_steady:
        _copy_matrix(covariance, workspace.initial_covariance)
        _copy_matrix(covariance, lagged)
    for section in range(abi.SECTION_FIRST_DENSITY):
        bounds = code.sections[section]
        forms = code.forms[bounds[columns.SECTION_FORM_START] : bounds[columns.SECTION_FORM_STOP]]
        start, stop = _compute_iteration_range(section, row)
        for iteration in range(start, stop):
            time = row[tape_columns.TAPE_START_TIME] + iteration * row[tape_columns.TAPE_STEP_SIZE]
            is_report = section > abi.SECTION_STEP
            registers[TIME_REGISTER] = row[tape_columns.TAPE_END_TIME] if is_report else time
            if not _execute_section(model, section, registers):
                increment = math.nan
            if len(forms) and not is_steady:
                noise_start = bounds[columns.SECTION_NOISE_START]
                noise_stop = bounds[columns.SECTION_NOISE_STOP]
                algebra.transform_covariance(
                    forms, entries, noise_start, noise_stop, blocks, registers, covariance, spare
                )
                if len(lagged):
                    algebra.multiply_rows(forms, entries, blocks, registers, lagged, spare, False)
            for form in range(len(forms)):
                spare_mean[form] = algebra.evaluate_form(forms, form, entries, registers)
            for form in range(len(forms)):
                register = FIRST_VARIABLE_REGISTER + forms[form, columns.FORM_VARIABLE]
                registers[register] = spare_mean[form]
                if section == abi.SECTION_STEP and not math.isfinite(spare_mean[form]):
                    increment = math.nan
    return increment


@leaf_stage
def remember_prediction(
    model: KalmanModel,
    registers: FloatArray,
    covariance: FloatArray,
    workspace: KalmanWorkspace,
    is_steady: bool,
    moments: KalmanHistory,
    step: int,
) -> None:
    """Record the predicted moments of the variables and of the observations, if requested."""
    code, observations = model.code, moments.observations
    _record_moments(PREDICTED, code.blocks, registers, covariance, is_steady, moments, step)
    if moments.covariances.shape[1] and step and not is_steady:
        _copy_matrix(workspace.lagged_covariance, moments.covariances[SMOOTHED, step - 1])
    for stream in range(observations.shape[1]):
        section = abi.SECTION_FIRST_DENSITY + code.term_count + stream
        form = code.sections[section, columns.SECTION_FORM_START]
        _execute_section(model, section, registers)
        mean = algebra.evaluate_form(code.forms, form, code.entries, registers)
        variance = observations[step - 1, stream, 1]
        if not is_steady:
            variance = registers[code.sections[section, columns.SECTION_VARIANCE]]
            variance += algebra.compute_form_variance(
                code.forms,
                form,
                code.entries,
                code.blocks,
                registers,
                covariance,
                workspace.spare[0],
            )
        observations[step, stream, 0], observations[step, stream, 1] = mean, variance


@leaf_stage
def update(
    model: KalmanModel,
    registers: FloatArray,
    covariance: FloatArray,
    workspace: KalmanWorkspace,
    is_steady: bool,
    increment: float,
    row: FloatArray,
) -> float:
    """Condition on each measurement of `row`, and add its log-density to `increment`."""
    code, innovations, gains = model.code, workspace.innovations, workspace.gains
    forms, entries, blocks, sections = code.forms, code.entries, code.blocks, code.sections
    for term in range(code.term_count):
        value, section = (
            row[tape_columns.TAPE_FIRST_STREAM + term],
            abi.SECTION_FIRST_DENSITY + term,
        )
        if math.isnan(value):
            continue
        if not _execute_section(model, section, registers):
            return math.nan
        form = sections[section, columns.SECTION_FORM_START]
        if not is_steady:
            noise = registers[sections[section, columns.SECTION_VARIANCE]]
            gain, scratch = gains[term], workspace.spare[0]
            innovations[term, _VARIANCE] = variance = algebra.condition_covariance(
                forms, form, entries, blocks, registers, noise, covariance, gain, scratch
            )
            innovations[term, _LOG_NORMALISER] = LOG_SQRT_TWO_PI + 0.5 * math.log(variance)
        variance = innovations[term, _VARIANCE]
        if sections[section, columns.SECTION_IS_LOGARITHMIC]:
            value = math.log(value)
            increment -= value if variance else 0.0
        residual = value - algebra.evaluate_form(forms, form, entries, registers)
        if not (math.isfinite(residual) and math.isfinite(variance)):
            return math.nan
        if variance:
            increment -= innovations[term, _LOG_NORMALISER] + 0.5 * residual * residual / variance
        elif abs(residual) > _POINT_MASS_TOLERANCE * abs(value):
            increment -= math.inf
        variable = forms[form, columns.FORM_VARIABLE]
        first_register = np.uint64(FIRST_VARIABLE_REGISTER + blocks[variable, columns.BLOCK_START])
        for column in range(np.uint64(blocks[variable, columns.BLOCK_LENGTH])):
            registers[first_register + column] += gains[term, column] * residual
    return increment


@leaf_stage
def detect_steady_state(
    model: KalmanModel, covariance: FloatArray, workspace: KalmanWorkspace, is_steady: bool
) -> bool:
    """Return whether the next rows may reuse this row's gains, since the covariance converged.

    It is then reset to its value before the row. Being an exact fixed point, it gives the same
    bits whether or not rows are skipped.
    """
    if is_steady:
        return True
    initial, blocks, sds = workspace.initial_covariance, model.code.blocks, workspace.spare_mean
    for variable in range(len(blocks)):
        start = blocks[variable, columns.BLOCK_START]
        sds[variable] = math.sqrt(abs(covariance[variable, variable - start]))
        for column in range(variable - start + 1):
            change = abs(covariance[variable, column] - initial[variable, column])
            if not change <= _STEADY_TOLERANCE * sds[variable] * sds[start + column]:
                return False
    _copy_matrix(initial, covariance)
    return model.can_skip


@leaf_stage
def remember_estimate(
    model: KalmanModel,
    registers: FloatArray,
    covariance: FloatArray,
    is_steady: bool,
    moments: KalmanHistory,
    step: int,
) -> None:
    """Record the filtered moments of the variables, if requested."""
    _record_moments(FILTERED, model.code.blocks, registers, covariance, is_steady, moments, step)


@inline_leaf
def _compute_iteration_range(section: int, row: FloatArray) -> tuple[int, int]:
    """Return the start and stop of the iterations of the transition `section` for a tape `row`."""
    first_step = int(row[tape_columns.TAPE_FIRST_STEP])
    if section == abi.SECTION_STEP:
        return first_step, int(row[tape_columns.TAPE_STOP_STEP])
    if section == abi.SECTION_CLEAR_TOTALS:
        return 0, int(first_step == 0)
    return 0, int(row[tape_columns.TAPE_RESTART]) if section == abi.SECTION_INITIALISE else 1


@inline_leaf
def _execute_section(model: KalmanModel, section: int, registers: FloatArray) -> bool:
    """Compute the coefficients of `section` that change, and return whether its checks passed."""
    start = model.code.sections[section, columns.SECTION_INSTRUCTION_START]
    stop = model.code.sections[section, columns.SECTION_INSTRUCTION_STOP]
    return bool(start == stop or _execute_range(model, start, stop, registers))


@inline_leaf
def _execute_range(model: KalmanModel, start: int, stop: int, registers: FloatArray) -> bool:
    instructions, knots = model.code.instructions, model.knots
    return execute_instructions(instructions, start, stop, registers, knots, model.curve_offsets)


@inline_leaf
def _record_moments(
    kind: int,
    blocks: IntArray,
    registers: FloatArray,
    covariance: FloatArray,
    is_steady: bool,
    moments: KalmanHistory,
    step: int,
) -> None:
    """Write the moments of `kind` at `step`. If `is_steady`, the variances are the last step's."""
    if moments.means.shape[1] == 0:
        return
    for variable in range(len(blocks)):
        moments.means[kind, step, variable] = registers[FIRST_VARIABLE_REGISTER + variable]
        moments.variances[kind, step, variable] = (
            moments.variances[kind, step - 1, variable]
            if is_steady
            else covariance[variable, variable - blocks[variable, columns.BLOCK_START]]
        )
    moments.source_steps[step] = moments.source_steps[step - 1] if is_steady else step
    if moments.covariances.shape[1] and not is_steady:
        _copy_matrix(covariance, moments.covariances[kind, step])


@inline_leaf
def _copy_matrix(source: FloatArray, target: FloatArray) -> None:
    for row in range(len(target)):
        for column in range(target.shape[1]):
            target[row, column] = source[row, column]


kalman_filter = poly.sequence(
    box(load_row, ("is_steady", "increment")),
    box(predict, "increment"),
    box(remember_prediction),
    box(update, "increment"),
    box(remember_estimate),
    box(detect_steady_state, "is_steady"),
    record,
)


def assemble_kalman_filter(boxes: ModelBoxes, resample: poly.Lens) -> poly.Lens:
    """Return the Kalman filter's machine. It reads the model as data, so ignores both arguments."""
    return kalman_filter
