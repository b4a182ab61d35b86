"""`sample --method metropolis`: adaptive PMMH chains, for a model of any family."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from polyfilter import poly
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job
from polyfilter.inference.adaptive_metropolis import (
    AdaptiveMetropolis,
    ChainSegment,
    SamplerStage,
    concatenate_retained_draws,
)
from polyfilter.inference.metropolis import build_metropolis_machine
from polyfilter.inference.sampler_migrations import CHAIN_MIGRATIONS
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.parameters.transforms import PriorTransform
from polyfilter.protocols.model import StateSpaceModel
from polyfilter.protocols.options import DEFAULT_CHAIN_COUNT, SampleOptions
from polyfilter.protocols.outputs import PosteriorDraws, PosteriorSummary
lazy from polyfilter.inference.function import make_example_likelihood

_MAX_LOG_LIKELIHOOD_VARIANCE = 4.0


class MetropolisSampler:
    """The `Sampler` that runs particle marginal Metropolis-Hastings with a tuned proposal."""

    def sample_posterior(
        self, model: StateSpaceModel[Any], options: SampleOptions, run: RunContext
    ) -> PosteriorSummary:
        """Run adaptive particle marginal Metropolis-Hastings chains, and summarise the draws."""
        target = model.prepare_posterior(run)
        sampler = AdaptiveMetropolis(
            target.build_posterior,
            target.estimate_nanoseconds,
            options.iteration_count and max(options.iteration_count, target.min_iteration_count),
            target.particle_count,
            target.max_particle_count,
            partial(_run_segments, run),
        )
        positions = target.draw_start_positions(options.chain_count or DEFAULT_CHAIN_COUNT)
        # Compile on the main thread, because worker threads do not receive KeyboardInterrupt.
        target.build_posterior(2)(positions[0], 0)
        state = sampler.run_chains(
            sampler.create_initial_state(positions, run.derive_key("chains"))
        )
        retained, particle_count = state["retained"], state["particle_count"]
        if not retained:
            raise target.build_impossible_error(particle_count)
        draw_positions = concatenate_retained_draws(retained, "positions")
        log_priors = target.build_posterior(particle_count).compute_log_priors(draw_positions)
        draws = PosteriorDraws(
            positions=draw_positions,
            log_likelihoods=concatenate_retained_draws(retained, "log_posteriors") - log_priors,
            keys=concatenate_retained_draws(retained, "keys"),
            particle_count=particle_count,
            method="metropolis",
            acceptance_rate=float(concatenate_retained_draws(retained, "accepted").mean()),
            warnings=list_noise_warnings(state["variance"], particle_count),
        )
        return target.summarise_draws(draws, options)

    def build_wiring(self) -> poly.Lens:
        """Return the machine of one chain on a placeholder posterior, for drawing a diagram."""
        return build_metropolis_machine(LogPosterior(make_example_likelihood(), PriorTransform(())))


METROPOLIS_SAMPLING = MetropolisSampler()


def has_saved_chains(run: RunContext) -> bool:
    """Return whether the checkpoint of `run` holds any of the default number of chains."""
    return any(
        run.has_saved_job(_format_job_identifier(number, stage), CHAIN_MIGRATIONS)
        for number in range(1, DEFAULT_CHAIN_COUNT + 1)
        for stage in SamplerStage
    )


def _format_job_identifier(number: int, stage: SamplerStage) -> str:
    """Return the checkpoint's identifier for the segments of chain `number` in `stage`."""
    return f"chain {number}, {stage}"


def _run_segments(
    run: RunContext, run_segment: Callable[..., poly.State], segments: Sequence[ChainSegment]
) -> list[poly.State]:
    """Run each chain's segment of iterations as a checkpointed job, and return their states."""
    return run.run_jobs(
        [
            Job(
                _format_job_identifier(segment.number, segment.stage),
                partial(run_segment, segment),
                segment.state,
                segment.state["budget"],
                migrations=CHAIN_MIGRATIONS,
                label=f"chain {segment.number}, {segment.stage.name.lower().replace('_', ' ')}",
            )
            for segment in segments
        ]
    )


def list_noise_warnings(variance: float, particle_count: int) -> list[str]:
    """Return a warning if the log-likelihood `variance` is too high for the chains to mix."""
    if variance <= _MAX_LOG_LIKELIHOOD_VARIANCE:
        return []
    return [
        f"With {particle_count:,} particles the log-likelihood has an sd of {variance**0.5:.1f}, "
        "and chains stick unless it is near 1. Raise --particles, or give the model more noise "
        "where it misses the data."
    ]
