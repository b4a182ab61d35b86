"""One run of the Kalman filter over one series, and the smoother after it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.backends.cpu.scalar_program import FIRST_VARIABLE_REGISTER
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.kalman.boxes import (
    KalmanHistory,
    KalmanModel,
    KalmanWorkspace,
    kalman_filter,
)
from polyfilter.filters.kalman.program import KalmanProgram
from polyfilter.filters.runner import run_filter, start
from polyfilter.memory import require_memory
lazy from polyfilter.filters.kalman import smoother


class GaussianState(NamedTuple):
    """The `mean` and `covariance` of a program's variables, in its order and block layout."""

    mean: FloatArray
    covariance: FloatArray


@dataclass(frozen=True)
class KalmanPass:
    """The final `state` of the filter of `program`."""

    program: KalmanProgram
    state: poly.State

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood, including that of earlier passes. It is NaN after a domain error."""
        return float(self.state["log_likelihood"])

    @property
    def moments(self) -> KalmanHistory:
        """The moments that were recorded at each row of the tape."""
        moments: KalmanHistory = self.state["moments"]
        return moments

    @property
    def final_state(self) -> GaussianState:
        """The filtered distribution after the last row."""
        mean = self.state["registers"][FIRST_VARIABLE_REGISTER:][: self.program.variable_count]
        return GaussianState(mean.copy(), self.state["covariance"])

    def run_smoother(self, path_count: int, generator: np.random.Generator) -> FloatArray:
        """Add the smoothed `moments`, and return joint draws (steps, variables, `path_count`)."""
        paths = generator.standard_normal((*self.moments.means.shape[1:], path_count))
        shape = self.program.variable_count, self.program.block_width
        fields: poly.State = {
            "blocks": self.program.blocks,
            "moments": self.moments,
            "paths": paths,
        }
        step_count = 1 + int(
            1e7 / (self.program.variable_count * self.program.block_width**2 + 1e3)
        )
        fields["workspace"] = smoother.allocate_workspace(*shape, path_count)
        smoother.kalman_smoother.run(
            fields | {"step": len(paths) - 1}, initial_step_count=step_count
        )
        return paths


def run_kalman_pass(
    program: KalmanProgram,
    parameters: FloatArray,
    curves: tuple[FloatArray, IntArray],
    tape: FloatArray,
    row_nanoseconds: float,
    execution: FilterExecutionOptions | None = None,
    *,
    initial_state: GaussianState | None = None,
    initial_log_likelihood: float = 0.0,
    keeps_moments: bool = False,
    keeps_covariances: bool = False,
) -> KalmanPass:
    """Filter the rows of `tape`, from any `initial_state`, until one is impossible or invalid.

    `keeps_moments` records means and variances. Smoothing also needs `keeps_covariances`.
    """
    code, scalar_code = program.code
    shape = variable_count, width = program.variable_count, program.block_width
    moment_steps, covariance_steps = len(tape) * keeps_moments, len(tape) * keeps_covariances
    if keeps_covariances:
        byte_count = 24.0 * covariance_steps * variable_count * width
        require_memory(byte_count, "The Kalman filter's covariances", "Use fewer rows.")
    registers, covariance = scalar_code.create_registers(parameters), np.zeros(shape)
    if initial_state:
        registers[FIRST_VARIABLE_REGISTER:][:variable_count] = initial_state.mean
        covariance[:] = initial_state.covariance
    model = KalmanModel(code, *curves, program.is_time_invariant)
    means, variances = np.full((2, 3, moment_steps, variable_count), math.nan)
    state = start(model, tape) | {
        "tape_rows": tape,
        "log_likelihood": initial_log_likelihood,
        "registers": registers,
        "covariance": covariance,
        "is_steady": False,
        "workspace": KalmanWorkspace(
            np.zeros(shape),
            np.empty(variable_count),
            np.empty(shape),
            np.empty((variable_count * keeps_covariances, width)),
            np.empty((code.term_count, width)),
            np.empty((code.term_count, 2)),
        ),
        "moments": KalmanHistory(
            means,
            variances,
            np.zeros((3, covariance_steps, *shape)),
            np.full((moment_steps, len(program.is_logarithmic) * keeps_moments, 2), math.nan),
            np.arange(moment_steps),
        ),
    }
    return KalmanPass(program, run_filter(kalman_filter, state, row_nanoseconds, execution))


def transform_normals(blocks: IntArray, state: GaussianState, normals: FloatArray) -> FloatArray:
    """Return draws (variables, draws) from `state`, given as many standard `normals`."""
    draws, factor = np.empty_like(normals), smoother.allocate_factor(*state.covariance.shape)
    vectors = np.empty((2, state.covariance.shape[1]))
    for block_start, size in dict(blocks.tolist()).items():
        smoother.factorise_block(state.covariance, block_start, size, factor, vectors)
        rows, rank = slice(block_start, block_start + size), factor.ranks[block_start]
        deviations = np.einsum("ij,ik->jk", factor.rows[rows][:rank, :size], normals[rows][:rank])
        draws[rows] = state.mean[rows, None] + deviations
    return draws
