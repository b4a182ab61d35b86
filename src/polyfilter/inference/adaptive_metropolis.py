"""Several Metropolis chains with a shared warm-up, as a machine whose tick is one chain segment.

    until(sequence(run_segments, estimate_variance, fit_importance_proposal, tune_proposal,
                   retain_draws, advance_stage, adapt_particle_count), is_done)

| Stage | Between segments |
|---|---|
| Importance sampling | Tempered weights move the proposal from the prior toward the posterior |
| Tuning | The proposal is fitted to the chains' draws, and the particle count to the noise |
| Sampling | Nothing adapts. Segments are added until the ESS and R-hat meet their targets |
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.execution.jobs import StateCallback
from polyfilter.inference import warmup
from polyfilter.inference.convergence import summarise_varying_draws
from polyfilter.inference.markov_chain import create_chain_state, create_segment_state
from polyfilter.inference.metropolis import ProposalTuning, build_metropolis_machine, draw_move
from polyfilter.inference.student_mixture import make_single_component_mixture
from polyfilter.inference.trace import COUNT, REAL
from polyfilter.memory import require_memory
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.random.streams import derive

type SegmentMapper = Callable[
    [Callable[..., poly.State], Sequence[ChainSegment]], Iterable[poly.State]
]
type RetainedSegments = list[dict[str, Any]]

INITIAL_PARTICLE_COUNT = 256
_MAX_IMPORTANCE_SEGMENTS, _MIN_TUNING_SEGMENTS, _MAX_TUNING_SEGMENTS = 15, 3, 7
_REPEATED_ESTIMATE_COUNT = 32
_TARGET_ESS, _TARGET_R_HAT = 400, 1.02
_MIN_ITERATIONS, _DEFAULT_ITERATIONS, _MAX_ITERATIONS = 500, 2_000, 16_000
# What a chain may spend by default: on its first retained segment, and on them all.
_FIRST_SEGMENT_NANOSECONDS, _MAX_CHAIN_NANOSECONDS = 1e10, 6e10


class SamplerStage(StrEnum):
    """The values are RNG inputs and job identifiers, so they are fixed."""

    IMPORTANCE_SAMPLING = "locating"
    TUNING = "tuning"
    SAMPLING = "sampling"
    DONE = "done"


class AdaptiveState(TypedDict):
    """`segment_count` counts within the stage, and `variance` is that of a likelihood estimate.

    `tuning_draws` has the draws of each segment of tuning, and `retained` the chains' logs in each
    segment of sampling.
    """

    key: int
    stage: str
    next_stage: str
    segment_count: int
    chains: list[poly.State]
    particle_count: int
    variance: float
    covariance: FloatArray
    tuning: ProposalTuning
    tuning_draws: list[FloatArray]
    retained: RetainedSegments


_FIELDS: dict[str, poly.Set] = {
    "key": poly.Named("R"),
    "stage": poly.finite(len(SamplerStage)),
    "next_stage": poly.finite(len(SamplerStage)),
    "segment_count": COUNT,
    "chains": poly.Named("Θ^K"),
    "particle_count": COUNT,
    "variance": REAL,
    "covariance": poly.Named("Σ"),
    "tuning": poly.Named("Q"),
    "tuning_draws": poly.Named("Θ*"),
    "retained": poly.Named("Θ*"),
}


class ChainSegment(NamedTuple):
    """Iterations of chain `number`, followed by `repeat_count` estimates at its last position."""

    number: int
    stage: SamplerStage
    posterior: LogPosterior
    state: poly.State
    repeat_count: int


def run_chain_segment(
    segment: ChainSegment, state: poly.State | None = None, callback: StateCallback | None = None
) -> poly.State:
    """Run the Metropolis iterations of `segment`, then its repeated likelihood estimates.

    Return the final chain state. To resume, pass any `state` that `callback` received.
    """
    state = poly.run(build_metropolis_machine(segment.posterior), state or segment.state, callback)
    for index in range(len(state["repeated_estimates"]), segment.repeat_count):
        estimate = segment.posterior(state["position"], derive(state["key"], "probe", index))
        state = state | {"repeated_estimates": np.append(state["repeated_estimates"], estimate)}
        if callback:
            callback(state)
    return state


@dataclass(frozen=True)
class AdaptiveMetropolis:
    """The boxes of the sampler. `make_posterior` and `estimate_nanoseconds` take a particle count.

    None for `iterations` or `particles` leaves them to be tuned, the latter up to `max_particles`.
    """

    make_posterior: Callable[[int], LogPosterior]
    estimate_nanoseconds: Callable[[int], float]
    iterations: int | None = None
    particles: int | None = None
    max_particles: int = 20_000
    map_segments: SegmentMapper = map

    def create_initial_state(self, positions: Sequence[FloatArray], key: int) -> AdaptiveState:
        """Return the state with one chain at each of `positions`, and the prior as the proposal."""
        particle_count = self.particles or INITIAL_PARTICLE_COUNT
        posterior = self.make_posterior(particle_count)
        dimension = len(posterior.scale.priors)
        cell_count = (self.iterations or _MAX_ITERATIONS) * len(positions) * (len(positions[0]) + 4)
        require_memory(48.0 * cell_count, "These draws", "Ask for fewer.")
        prior = make_single_component_mixture(np.zeros(dimension), np.eye(dimension))
        stage = SamplerStage.IMPORTANCE_SAMPLING if dimension else SamplerStage.TUNING
        return AdaptiveState(
            key=key,
            stage=stage,
            next_stage=stage,
            segment_count=0,
            chains=[create_chain_state(position) | {"step_size": 1.0} for position in positions],
            particle_count=particle_count,
            variance=0.0,
            covariance=np.eye(dimension),
            tuning=warmup.make_tuning(posterior, prior, np.eye(dimension), 1.0, is_adapting=True),
            tuning_draws=[],
            retained=[],
        )

    def run_chains(
        self, state: AdaptiveState, callback: StateCallback | None = None
    ) -> AdaptiveState:
        """Run the chains from `state` through warm-up and sampling, and return the final state.

        Its `retained` is empty if no position had a finite log-posterior.
        """
        return cast(AdaptiveState, poly.run(self.build_machine(), dict(state), callback))

    def build_machine(self) -> poly.Lens:
        """Return the sampler's loop, which advances each chain by a segment and then adapts."""
        tuned = "chains", "tuning_draws", "covariance", "tuning", "next_stage"
        tick = poly.sequence(
            poly.box(self.run_segments, _FIELDS, ("chains", "segment_count")),
            poly.box(estimate_variance, _FIELDS, "variance"),
            poly.box(self.fit_importance_proposal, _FIELDS, tuned[2:]),
            poly.box(self.tune_proposal, _FIELDS, tuned),
            poly.box(self.retain_draws, _FIELDS, ("retained", "next_stage")),
            poly.box(advance_stage, _FIELDS, ("stage", "segment_count")),
            poly.box(self.adapt_particle_count, _FIELDS, "particle_count"),
        )
        return poly.until(tick, is_done)

    def run_segments(
        self,
        key: int,
        stage: str,
        segment_count: int,
        chains: list[poly.State],
        particle_count: int,
        tuning: ProposalTuning,
        retained: RetainedSegments,
    ) -> tuple[list[poly.State], int]:
        """Advance every chain by one segment. In warm-up, repeat its last likelihood estimate."""
        posterior, is_sampling = self.make_posterior(particle_count), stage == SamplerStage.SAMPLING
        if is_sampling:
            length = _count_retained(retained) or self._choose_sample_length(particle_count)
        else:
            per_unknown = 80 + 20 * segment_count if stage == SamplerStage.TUNING else 40
            total = (len(posterior.space) + 2) * per_unknown
            length = int(np.clip(total // len(chains), 20, max(self.iterations or total, 40)))
        measures_noise = stage == SamplerStage.TUNING or (not is_sampling and segment_count > 1)
        repeat_count = max(_REPEATED_ESTIMATE_COUNT // len(chains), 4)
        repeat_count *= posterior.noisy and measures_noise
        segments = []
        for index, chain in enumerate(chains):
            chain_key = derive(key, stage, segment_count, index)
            start = chain["position"], chain["step_size"], tuning
            move = draw_move(posterior, derive(chain_key, 0), *start)
            state = create_segment_state(chain, move, chain_key, length, refresh=not is_sampling)
            state |= {"tuning": tuning, "repeated_estimates": np.empty(0)}
            segments.append(
                ChainSegment(index + 1, SamplerStage(stage), posterior, state, repeat_count)
            )
        return list(self.map_segments(run_chain_segment, segments)), segment_count + 1

    def fit_importance_proposal(
        self,
        stage: str,
        segment_count: int,
        chains: list[poly.State],
        particle_count: int,
        covariance: FloatArray,
        tuning: ProposalTuning,
    ) -> tuple[FloatArray, ProposalTuning, str]:
        """In the first stage, move the proposal to the tempered importance-weighted moments."""
        if stage != SamplerStage.IMPORTANCE_SAMPLING:
            return covariance, tuning, stage
        mixture, power = tuning["mixture"], 0.0
        if moments := warmup.estimate_importance_moments(chains, covariance):
            mean, covariance, power = moments
            mixture = make_single_component_mixture(mean, covariance)
        is_located = power > 0.6 or segment_count >= _MAX_IMPORTANCE_SEGMENTS
        posterior, probability = self.make_posterior(particle_count), 0.5 if is_located else 1.0
        tuning = warmup.make_tuning(posterior, mixture, covariance, probability, is_adapting=True)
        return covariance, tuning, SamplerStage.TUNING if is_located else stage

    def tune_proposal(
        self,
        stage: str,
        next_stage: str,
        segment_count: int,
        chains: list[poly.State],
        particle_count: int,
        variance: float,
        tuning_draws: list[FloatArray],
        covariance: FloatArray,
        tuning: ProposalTuning,
    ) -> tuple[list[poly.State], list[FloatArray], FloatArray, ProposalTuning, str]:
        """In the tuning stage, refit the proposal to recent draws, and choose the next stage.

        A chain whose log-posterior is far below the others restarts from the best chain.
        """
        if stage != SamplerStage.TUNING:
            return chains, tuning_draws, covariance, tuning, next_stage
        if all(chain["log_posterior"] == -math.inf for chain in chains):
            return chains, tuning_draws, covariance, tuning, SamplerStage.DONE
        posterior, mixture = self.make_posterior(particle_count), tuning["mixture"]
        selected, first = warmup.select_high_density_chains(chains), len(posterior.discrete_values)
        draws = np.concatenate([chains[index]["log"]["positions"][:, first:] for index in selected])
        tuning_draws = [*tuning_draws, draws]
        if len(covariance):
            recent = np.concatenate(tuning_draws[len(tuning_draws) // 3 :])
            step_size = np.median([chains[index]["step_size"] for index in selected])
            prior_covariance = covariance * min(step_size, 1.0) ** 2
            mixture, covariance = warmup.fit_proposal_mixture(recent, prior_covariance)
        rate = warmup.compute_independent_acceptance_rate(chains)
        has_final_count = self.particles or particle_count == self.max_particles
        is_precise = has_final_count or variance < 1.6 * warmup.TARGET_LOG_LIKELIHOOD_VARIANCE
        is_mixing = len(selected) == len(chains) and (rate > 0.12 or not len(covariance))
        is_tuned = segment_count >= (
            _MIN_TUNING_SEGMENTS if is_precise and is_mixing else _MAX_TUNING_SEGMENTS
        )
        probability = warmup.choose_independent_move_probability(rate)
        tuning = warmup.make_tuning(
            posterior, mixture, covariance, probability, is_adapting=not is_tuned
        )
        # A chain that is far below the others starts again from the best.
        chains = [
            chains[index if index in selected else selected[0]] | {"step_size": 1.0}
            for index in range(len(chains))
        ]
        if is_tuned:
            return chains, [], covariance, tuning, SamplerStage.SAMPLING
        return chains, tuning_draws, covariance, tuning, stage

    def retain_draws(
        self,
        stage: str,
        next_stage: str,
        chains: list[poly.State],
        particle_count: int,
        retained: RetainedSegments,
    ) -> tuple[RetainedSegments, str]:
        """In the sampling stage, append the chains' draws to `retained`, and choose the stage.

        Sampling ends at the requested `iterations`, the ESS and R-hat targets, or the cost limit.
        """
        if stage != SamplerStage.SAMPLING:
            return retained, next_stage
        names = "positions", "log_posteriors", "keys", "accepted"
        logs = {name: np.array([chain["log"][name] for chain in chains]) for name in names}
        retained = [*retained, logs]
        max_count = _MAX_CHAIN_NANOSECONDS / self.estimate_nanoseconds(particle_count)
        is_complete = (
            self.iterations
            or 2 * _count_retained(retained) > min(max_count, _MAX_ITERATIONS)
            or _meets_targets(concatenate_retained_draws(retained, "positions"))
        )
        return retained, SamplerStage.DONE if is_complete else stage

    def adapt_particle_count(
        self, stage: str, chains: list[poly.State], particle_count: int, variance: float
    ) -> int:
        """Return `particle_count`, scaled in warm-up toward the target log-likelihood variance.

        The last estimates of warm-up must be like those of sampling, which starts from them.
        """
        is_warmup = stage in (SamplerStage.IMPORTANCE_SAMPLING, SamplerStage.TUNING)
        if self.particles or not (is_warmup and len(chains[0]["repeated_estimates"])):
            return particle_count
        return warmup.scale_particle_count(particle_count, variance, self.max_particles)

    def _choose_sample_length(self, particle_count: int) -> int:
        """Return the number of iterations in the first retained segment."""
        count = _FIRST_SEGMENT_NANOSECONDS / self.estimate_nanoseconds(particle_count)
        return self.iterations or int(np.clip(count, _MIN_ITERATIONS, _DEFAULT_ITERATIONS))


def estimate_variance(chains: list[poly.State], variance: float) -> float:
    """Return the variance of the log-likelihood estimate, if the last segments measured it."""
    if not len(chains[0]["repeated_estimates"]):
        return variance
    selected = warmup.select_high_density_chains(chains)
    estimates = np.array([chains[index]["repeated_estimates"] for index in selected])
    return warmup.estimate_noise_variance(estimates)


def advance_stage(stage: str, next_stage: str, segment_count: int) -> tuple[str, int]:
    """Return `next_stage` and the segment count, which is reset to 0 if the stage changes."""
    return next_stage, segment_count if next_stage == stage else 0


def is_done(stage: str) -> bool:
    """Return whether the sampler has reached its final stage."""
    return stage == SamplerStage.DONE


def concatenate_retained_draws(retained: RetainedSegments, name: str) -> Any:
    """Return column `name` of the chains' logs after warm-up (chains, iterations, ...)."""
    return np.concatenate([segment[name] for segment in retained], axis=1)


def _count_retained(retained: RetainedSegments) -> int:
    """Return the number of draws that each chain has kept."""
    return sum(segment["keys"].shape[1] for segment in retained)


def _meets_targets(positions: FloatArray) -> bool:
    """Return whether every unknown that varies in `positions` meets the ESS and R-hat targets."""
    summaries = summarise_varying_draws(positions)
    return all(row["ess"] >= _TARGET_ESS and row["r_hat"] < _TARGET_R_HAT for row in summaries)
