"""The views of a model that general estimators and samplers work on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, Self, runtime_checkable

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.errors import InputError
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.parameters.space import Likelihood
from polyfilter.parameters.transforms import PriorTransform
from polyfilter.protocols.options import SampleOptions
from polyfilter.protocols.outputs import PosteriorDraws, PosteriorSummary

type ProgressReporter = Callable[[float], None]


class PosteriorTarget(Protocol):
    """The posterior of a model's unknowns, with the hidden states integrated out by a filter."""

    @property
    def particle_count(self) -> int | None:
        """The number of particles that the user set, or None if the sampler may tune it."""

    @property
    def max_particle_count(self) -> int:
        """The limit on a tuned number of particles."""

    @property
    def min_iteration_count(self) -> int:
        """The number of draws that each chain must keep for `summarise_draws`."""

    def build_posterior(self, particle_count: int) -> LogPosterior:
        """Return the log-posterior, whose likelihood is estimated with `particle_count`."""

    def estimate_nanoseconds(self, particle_count: int) -> float:
        """Return the approximate time of one evaluation with `particle_count`."""

    def estimate_batched_nanoseconds(self, particle_count: int) -> float:
        """Return the approximate time for each point of `evaluate_log_likelihoods`."""

    def evaluate_log_likelihoods(
        self, points: FloatArray, keys: IntArray, particle_count: int
    ) -> FloatArray:
        """Return the log-likelihood, without any prior, at each of `points` (n, unknowns).

        The points are constrained, and each has a key. The work is shared between all the workers.
        """

    def draw_discrete_values(self, count: int, generator: np.random.Generator) -> FloatArray:
        """Return `count` draws (count, discrete unknowns) from the discrete unknowns' prior."""

    def compute_discrete_log_priors(self, points: FloatArray) -> FloatArray:
        """Return the log-prior of the discrete entries of each of `points`, up to a constant."""

    def draw_start_positions(self, count: int) -> list[FloatArray]:
        """Return dispersed start positions for `count` chains. The first is the best known."""

    def summarise_draws(self, draws: PosteriorDraws, options: SampleOptions) -> PosteriorSummary:
        """Return the posterior summaries of the parameters and hidden states, from `draws`."""

    def build_impossible_error(self, particle_count: int) -> InputError:
        """Return the error for a run in which no position had a positive likelihood."""


class ProfileTarget(Protocol):
    """The continuous unknowns of a fitted model, on an unconstrained scale."""

    @property
    def names(self) -> Sequence[str]:
        """The names of the continuous unknowns, in the order of every array."""

    @property
    def peak(self) -> FloatArray:
        """The maximum-likelihood estimate on the unconstrained scale."""

    @property
    def limits(self) -> FloatArray:
        """The maximum magnitude of each unknown on the unconstrained scale."""

    @property
    def bounds(self) -> FloatArray:
        """The lower and upper bound of each unknown (names, 2), on the constrained scale."""

    @property
    def iteration_count(self) -> int | None:
        """The number of iterations in one `maximise_others` call, or None if it is not known."""

    def to_constrained(self, point: FloatArray) -> FloatArray:
        """Return the parameter values for the unconstrained `point` (unknowns, ...)."""

    def evaluate_peak(self, key: int, report: ProgressReporter) -> list[float]:
        """Return independent estimates of the log-likelihood at `peak`."""

    def maximise_others(
        self, start: FloatArray, index: int, key: int, report: ProgressReporter
    ) -> tuple[FloatArray, float, int]:
        """Maximise the likelihood from `start`, with unknown `index` fixed.

        Return the point, its log-likelihood and the number of passes over the data.
        """


@runtime_checkable
class MixedProfileTarget(ProfileTarget, Protocol):
    """A `ProfileTarget` that also has discrete unknowns, and an exact likelihood."""

    @property
    def discrete_values(self) -> Mapping[str, Sequence[int]]:
        """The values that each discrete unknown may take, by name."""

    @property
    def preparation_pass_count(self) -> int:
        """The passes over the data that were made to find `peak`."""

    def maximise_at_value(
        self, index: int, value: int, key: int, report: ProgressReporter
    ) -> tuple[list[int], float, int]:
        """Maximise over all other unknowns, with discrete unknown `index` fixed at `value`.

        Return the values of all discrete unknowns there, the log-likelihood and the passes made.
        """


class SwarmLikelihood(Likelihood, Protocol):
    """A likelihood whose filter can give each particle its own parameters, as IF2 needs."""

    @property
    def transform(self) -> PriorTransform:
        """The transform between the unknowns' values and the unconstrained scale."""

    @property
    def start(self) -> FloatArray:
        """The values that the model gives its unknowns, from which a search starts."""

    @property
    def particle_count(self) -> int:
        """The number of particles in each run of the filter."""

    @property
    def pass_nanoseconds(self) -> float:
        """The approximate time of one run of the filter."""

    def copy_with_particle_count(self, particle_count: int) -> Self:
        """Return the same likelihood, estimated with `particle_count` particles."""

    def filter_swarm(
        self, swarm: FloatArray, covariance: FloatArray, key: int
    ) -> tuple[FloatArray, float]:
        """Run one IF2 pass, in which each particle's parameters in `swarm` take a random walk.

        `swarm` is (unknowns, particles), and `covariance` is the walk's total over the pass. Return
        the resampled swarm and the log-likelihood, which is minus infinity on failure.
        """
