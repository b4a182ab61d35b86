"""A model's likelihood as a function of its unknowns, and a pass of iterated filtering."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray, IntArray
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.continuous.swarm_pass import plan_swarm_pass
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.consensus import divide_swarm, unite_swarm
from polyfilter.filters.perturbation import ParameterRandomWalk
from polyfilter.parameters.space import Continuous, Space
from polyfilter.parameters.transform_table import tabulate_transforms
from polyfilter.parameters.transforms import PriorTransform

DEFAULT_SEARCH_PARTICLE_COUNT = 2_000
# A longer pass reports progress from within, which is how threads receive Ctrl-C.
_LONG_PASS_NANOSECONDS = 1e8
# The time that Python spends around one filter, and on each row of a Python model.
_FILTER_OVERHEAD_NANOSECONDS, _PYTHON_ROW_NANOSECONDS = 1.5e5, 1e5
_TAIL_Z_SCORE = 3.1
# The fraction of the perturbation variance that is applied after the first row. It favours models
# whose parameters really change, so it is small unless a series is long enough to deplete the
# swarm's initial diversity.
_MIN_LATER_FRACTION, _MAX_LATER_FRACTION, _ROWS_PER_UNIT_FRACTION = 0.1, 0.6, 250


@dataclass(frozen=True)
class ContinuousLikelihood:
    """The `SwarmLikelihood` over the unknowns of `problem`."""

    problem: ContinuousProblem
    particle_count: int
    execution: FilterExecutionOptions | None = None

    @cached_property
    def names(self) -> list[str]:
        """The names of the unknown parameters, in the order of a point's entries."""
        return list(self.problem.unknowns)

    @cached_property
    def transform(self) -> PriorTransform:
        """The transform between the unknowns' values and the unconstrained scale."""
        return PriorTransform(tuple(self.problem.unknowns.values()))

    @cached_property
    def space(self) -> Space:
        """The search range of each unknown: its prior's support, less 0.1% of an unbounded tail."""
        z_scores = np.tile([-_TAIL_Z_SCORE, _TAIL_Z_SCORE], (len(self.names), 1))
        tails, space = self.transform.to_constrained(z_scores), []
        for name, prior, ends in zip(self.names, self.transform.priors, tails, strict=True):
            low, high = prior.support if math.isfinite(prior.support[1]) else ends
            space.append(Continuous(name, float(low), float(high), prior.family.startswith("log")))
        return space

    @cached_property
    def noisy(self) -> bool:
        """Whether the log-likelihood is a Monte Carlo estimate, as for a stochastic model."""
        return self.problem.is_likelihood_noisy

    @property
    def start(self) -> FloatArray:
        """The values that the model gives its unknowns, from which a search starts."""
        return self._default_values[self.entry_indices]

    @property
    def pass_nanoseconds(self) -> float:
        """The approximate time of one run of the filter."""
        problem = self.problem
        overhead = _FILTER_OVERHEAD_NANOSECONDS * len(problem.bound.timelines)
        if not problem.bound.system.is_compiled:
            overhead += _PYTHON_ROW_NANOSECONDS * sum(
                len(line.times) for line in problem.bound.timelines
            )
        particle_count = self.particle_count if self.noisy else min(self.particle_count, 1)
        return overhead + problem.particle_nanoseconds * particle_count

    def __call__(self, point: FloatArray, key: int) -> float:
        """Return an estimate of the log-likelihood with the unknowns at `point`."""
        values = self._default_values.copy()
        values[self.entry_indices] = point
        particle_count = self.particle_count if self.noisy else 1
        bound = self.problem.bound
        return bound.estimate_log_likelihood(values, key, particle_count, self.execution)

    def identity(self, point: FloatArray) -> Hashable:
        """Return the bytes of `point`, by which a search recognises repeated points."""
        return point.tobytes()

    def copy_with_particle_count(self, particle_count: int) -> Self:
        """Return the same likelihood, estimated with `particle_count` particles."""
        return replace(self, particle_count=particle_count)

    def filter_swarm(
        self, swarm: FloatArray, covariance: FloatArray, key: int
    ) -> tuple[FloatArray, float]:
        """Run one IF2 pass, and return the resampled parameter `swarm` and the log-likelihood.

        An unknown is perturbed and resampled only in the series that use it: marginalised panel
        iterated filtering (Wheeler, Abkemeier and Ionides, 2025). Likewise each block of a
        block filter has its own copies of the unknowns that it uses.
        """
        bound, filtered, log_likelihood = self.problem.bound, swarm.copy(), 0.0
        is_used = (bound.parameters.entry_indices[:, :, None] == self.entry_indices).any(axis=1)
        lengths = np.array([len(timeline.times) for timeline in bound.timelines])
        rows_by_unknown = lengths @ is_used
        for index, length in enumerate(lengths.tolist()):
            swarm_pass = plan_swarm_pass(bound, index, self._default_values, self.entry_indices)
            program, unknowns = swarm_pass.program, swarm_pass.copies.unknowns
            state = bound.create_filter_state(
                program,
                index,
                self._default_values,
                key,
                swarm.shape[1],
                extra_row_count=len(unknowns),
            )
            first_row = len(state["particles"]) - len(unknowns)
            state["particles"][first_row:], root = divide_swarm(
                filtered, covariance, swarm_pass.copies
            )
            root = np.sqrt(length / rows_by_unknown[unknowns])[:, None] * root
            later_fraction = min(
                max(length / _ROWS_PER_UNIT_FRACTION, _MIN_LATER_FRACTION), _MAX_LATER_FRACTION
            )
            step_root = self._is_used_after_initialisation[unknowns, None] * root
            state["walk"] = ParameterRandomWalk(
                first_row + np.arange(len(unknowns)),
                first_row - len(program.varying_parameters) + swarm_pass.parameters,
                self.transform.unconstrained_limits[unknowns],
                tabulate_transforms(tuple(self.transform.priors[unknown] for unknown in unknowns)),
                ~self._is_used_after_initialisation[unknowns],
                root * np.sqrt(1 - later_fraction),
                step_root * np.sqrt(later_fraction / len(state["tape"])),
            )
            result = swarm_pass.run_filter(state, key, self.execution)
            if result is None:
                return swarm, -math.inf
            unite_swarm(result.values, covariance, swarm_pass.copies, filtered)
            log_likelihood += result.log_likelihood
        return filtered, log_likelihood

    @cached_property
    def _default_values(self) -> FloatArray:
        """The model's full parameter vector, before the unknowns' entries are replaced."""
        return self.problem.values

    @cached_property
    def _is_used_after_initialisation(self) -> BoolArray:
        """A Boolean mask of the unknowns that affect more than the initial state.

        The others must not be perturbed once the initial values are set.
        """
        bound = self.problem.bound
        parameters = (bound.parameters.parameter_by_entry[name] for name in self.names)
        return np.array(
            [name in bound.system.names_used_after_initialisation for name in parameters]
        )

    @cached_property
    def entry_indices(self) -> IntArray:
        """The index of each unknown in the parameter vector."""
        entries = self.problem.bound.parameters.names
        return np.array([entries.index(name) for name in self.names], int)


def build_likelihood(
    problem: ContinuousProblem, particle_count: int, run: RunContext
) -> ContinuousLikelihood:
    """Return the likelihood of `problem`, which reports the progress of long passes."""
    execution = None
    if problem.particle_nanoseconds * particle_count > _LONG_PASS_NANOSECONDS:
        execution = FilterExecutionOptions(1, run.make_reporter("filtering", problem.row_count))
    return ContinuousLikelihood(problem, particle_count, execution)


def build_impossible_error(
    problem: ContinuousProblem, verb: str, particle_count: int, run: RunContext
) -> InputError:
    """Return the `InputError` for a `verb` in which every point tried had zero likelihood.

    It filters at the model's values, to name the observation that is impossible there.
    """
    output = problem.bound.run_filter(problem.values, run.derive_key("refusal"), particle_count)
    impossible = output.impossible_observations
    cause = impossible[0].message if impossible else "Narrow their priors."
    return InputError(f"There is nothing to {verb}: no values tried could give the data. {cause}")
