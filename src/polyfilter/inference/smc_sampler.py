"""`sample --method smc`: tempered sequential Monte Carlo, for a model of any family.

| Stage | Does |
|---|---|
| Pilots | Temper populations from the prior, to find the modes and the filters' particle count |
| Round | Tempers independent populations from a mixture that is fitted to the stage before |

Where the mixture fits, a round takes one step, and is importance sampling. Rounds grow until the
Monte Carlo error is small or the budget is spent, and only the last gives the result.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.execution.context import RunContext
from polyfilter.inference import likelihood_noise
from polyfilter.inference.convergence import summarise_varying_draws
from polyfilter.inference.evidence import pool_log_evidence
from polyfilter.inference.metropolis_sampler import (
    METROPOLIS_SAMPLING,
    has_saved_chains,
    list_noise_warnings,
)
from polyfilter.inference.parameter_particles import POSITION_ROWS, get_keys
from polyfilter.inference.smc_populations import (
    PopulationPlan,
    choose_population_size,
    resample_population,
    round_population_size,
)
from polyfilter.inference.smc_references import fit_reference, measure_uncovered_weight
from polyfilter.inference.student_mixture import (
    StudentMixture,
    make_mixture,
)
from polyfilter.inference.tempering import Tempering
from polyfilter.memory import require_memory
from polyfilter.parameters.posterior import LogPosterior
from polyfilter.parameters.transforms import PriorTransform
from polyfilter.protocols.model import StateSpaceModel
from polyfilter.protocols.options import DEFAULT_CHAIN_COUNT, SampleOptions
from polyfilter.protocols.outputs import PosteriorDraws, PosteriorSummary
from polyfilter.protocols.targets import PosteriorTarget
from polyfilter.random.streams import derive
from polyfilter.registry import AUTO
lazy from polyfilter.inference.function import make_example_likelihood

BUDGET_NANOSECONDS = 6e11
_TARGET_ESS, _TARGET_R_HAT, _TARGET_EVIDENCE_ERROR, _MAX_EVIDENCE_ERROR = 500, 1.02, 0.1, 0.3
_PILOT_ESS_FRACTION, _ROUND_ESS_FRACTION = 0.3, 0.08
_MIN_SIZE, _MAX_FIRST_SIZE, _MAX_SIZE, _MAX_DRAW_COUNT = 256, 2_000, 32_000, 4_000
_FIRST_ROUND_NANOSECONDS, _MIN_GROWTH, _MAX_GROWTH = 3e10, 1.5, 6.0
_MAX_PILOT_COUNT, _MAX_EASY_SWEEP_COUNT, _MIN_NEW_WEIGHT = 8, 20, 0.02
_START_SCALES, _START_PARTICLE_COUNT = np.array([1.0, 0.3, 0.1, 0.01]), 1_024
_MAX_TUNING_COUNT = 4


class SmcSampler:
    """The `Sampler` that tempers populations of parameter particles."""

    def sample_posterior(
        self, model: StateSpaceModel[Any], options: SampleOptions, run: RunContext
    ) -> PosteriorSummary:
        """Return the summarised draws and the evidence.

        `auto` runs Metropolis chains if their number or length is given, or if they are resumed.
        """
        has_chains = options.chain_count or options.iteration_count or has_saved_chains(run)
        if options.method == AUTO and has_chains:
            return METROPOLIS_SAMPLING.sample_posterior(model, options, run)
        return _SmcRun(model.prepare_posterior(run), options, run).sample_posterior()

    def build_wiring(self) -> poly.Lens:
        """Return the machine of one population on a placeholder posterior, for a diagram."""
        posterior = LogPosterior(make_example_likelihood(), PriorTransform(()))
        tempering = Tempering(posterior, lambda points, *_: (points, points), float, 0.0, 0.0)
        return tempering.build_machine()


SMC_SAMPLING = SmcSampler()


@dataclass(frozen=True)
class _SmcRun:
    """The stages of one call of the sampler."""

    target: PosteriorTarget
    options: SampleOptions
    run: RunContext

    def sample_posterior(self) -> PosteriorSummary:
        """Run the pilot and then rounds, until one is precise or the budget is spent."""
        target, requested_count = self.target, self.options.iteration_count
        self._require_memory(requested_count or _MAX_FIRST_SIZE)
        populations = self._run_pilots()
        pilot, size = populations[0], 0
        budget = BUDGET_NANOSECONDS - sum(population["nanoseconds"] for population in populations)
        reference: StudentMixture | None = None
        while True:
            key = self.run.derive_key("smc round", size)
            tune = partial(self._tune_particle_count, populations[0], derive(key, "noise"))
            particle_count, variance = self.run.run_once("particle count", tune)
            size = size or self._choose_first_size(particle_count, len(pilot["weights"]))
            reference = fit_reference(populations, self._dimension, reference)
            share = budget / self._population_count
            plan = PopulationPlan(
                target, reference, size, particle_count, share, _ROUND_ESS_FRACTION
            )
            populations = self._run_round(plan, key)
            draw_count = max(
                requested_count or min(size, _MAX_DRAW_COUNT), target.min_iteration_count
            )
            columns = np.array([resample_population(each, draw_count).T for each in populations])
            log_evidence, error = pool_log_evidence(populations)
            shortfall = _compute_shortfall(columns[..., POSITION_ROWS], error)
            cost = sum(population["nanoseconds"] for population in populations)
            budget -= cost
            growth = min(max(1.3 * shortfall, _MIN_GROWTH), _MAX_GROWTH)
            growth = min(growth, budget / cost, _MAX_SIZE / size)
            if requested_count or shortfall <= 1 or growth < _MIN_GROWTH:
                break
            size = round_population_size(growth * size)
        warnings = list_noise_warnings(variance, particle_count)
        if error > _MAX_EVIDENCE_ERROR or (shortfall > 1 and not requested_count):
            warnings.append(_describe_shortfall(error, size, shortfall, bool(requested_count)))
        rates = [each["tuning"]["acceptance"] for each in (*populations, pilot)]
        draws = PosteriorDraws(
            positions=columns[..., POSITION_ROWS],
            keys=get_keys(np.moveaxis(columns, 2, 0)),
            particle_count=particle_count,
            method="smc",
            acceptance_rate=next((rate for rate in rates if not math.isnan(rate)), None),
            warnings=warnings,
        )
        summary = target.summarise_draws(draws, self.options)
        return replace(
            summary,
            is_converged=summary.is_converged and error <= _MAX_EVIDENCE_ERROR,
            log_evidence=log_evidence,
            log_evidence_error=error,
        )

    @cached_property
    def _min_particle_count(self) -> int:
        """The user's particle count, or else the least that is worth using."""
        target = self.target
        return target.particle_count or likelihood_noise.choose_min_particle_count(
            target.estimate_batched_nanoseconds, target.max_particle_count
        )

    @cached_property
    def _posterior(self) -> LogPosterior:
        """The posterior, for its space and transform."""
        return self.target.build_posterior(self._min_particle_count)

    @property
    def _dimension(self) -> int:
        """The number of continuous unknowns."""
        return len(self._posterior.scale.priors)

    @property
    def _population_count(self) -> int:
        """The number of independent populations in a round."""
        return self.options.chain_count or DEFAULT_CHAIN_COUNT

    def _require_memory(self, size: int) -> None:
        """Raise `InputError` unless a round of populations of `size` fits in memory."""
        cell_count = size * self._population_count * (len(self._posterior.space) + 8)
        require_memory(160.0 * cell_count, "These draws", "Ask for fewer.")

    def _run_pilots(self) -> list[poly.State]:
        """Return independent populations from the prior, the last of which found nothing new.

        One suffices if it mixed readily. The budget also limits their number.
        """
        pilots = [self._run_pilot(0)]
        if not self._dimension or pilots[0]["tuning"]["max_sweep_count"] <= _MAX_EASY_SWEEP_COUNT:
            return pilots
        while len(pilots) < min(
            _MAX_PILOT_COUNT, BUDGET_NANOSECONDS / 2 // pilots[0]["nanoseconds"]
        ):
            pilots.append(self._run_pilot(len(pilots)))
            if measure_uncovered_weight(pilots[-1], pilots[:-1], self._dimension) < _MIN_NEW_WEIGHT:
                break
        return pilots

    def _run_pilot(self, index: int) -> poly.State:
        """Return a population that is tempered from the prior.

        If no draw from the prior can give the data, it starts around the model's values.
        """
        target, particle_count = self.target, self._min_particle_count
        start = target.draw_start_positions(1)[0]
        # Compile on the main thread, because worker threads do not receive KeyboardInterrupt.
        target.evaluate_log_likelihoods(self._posterior.to_point(start)[None], np.zeros(1, int), 2)
        size = choose_population_size(
            len(start), target.estimate_batched_nanoseconds(particle_count)
        )
        max_count = target.particle_count or target.max_particle_count
        plan = PopulationPlan(
            target,
            None,
            size,
            particle_count,
            BUDGET_NANOSECONDS / 2,
            _PILOT_ESS_FRACTION,
            max_count,
        )
        pilot = plan.run_population(
            "pilot population", self.run.derive_key("smc pilot", index), self.run
        )
        if pilot["increment"] > -math.inf:
            return pilot
        point = start[len(self._posterior.discrete_values) :]
        reference = make_mixture(
            np.full(len(_START_SCALES), 1 / len(_START_SCALES)),
            np.tile(point, (len(_START_SCALES), 1)),
            np.square(_START_SCALES)[:, None, None] * np.eye(len(point)),
        )
        particle_count = target.particle_count or max(particle_count, _START_PARTICLE_COUNT)
        plan = replace(plan, reference=reference, particle_count=particle_count)
        return self._run_population(
            plan, "pilot population", self.run.derive_key("smc restart", index)
        )

    def _tune_particle_count(self, population: poly.State, key: int) -> tuple[int, float]:
        """Return a particle count for the posterior in `population`, and the variance it gives."""
        target, count = self.target, population["particle_count"]
        if not self._posterior.noisy:
            return count, 0.0
        points = self._posterior.to_point(resample_population(population, 64)[POSITION_ROWS]).T

        def estimate_log_likelihoods(points: FloatArray, keys: IntArray) -> FloatArray:
            """Return estimates of the log-likelihood with `count` particles."""
            return target.evaluate_log_likelihoods(points, keys, count)

        limits = self._min_particle_count, target.particle_count or target.max_particle_count
        for attempt in range(_MAX_TUNING_COUNT):
            arguments = estimate_log_likelihoods, points, derive(key, attempt)
            variance = likelihood_noise.measure_noise_variance(*arguments)
            previous, count = count, likelihood_noise.scale_to_variance(count, variance, *limits)
            variance *= previous / count
            if 0.6 < count / previous < 1.6:
                break
        return count, variance

    def _choose_first_size(self, particle_count: int, pilot_size: int) -> int:
        """Return the size of each population in the first round."""
        if self.options.iteration_count:
            return round_population_size(max(self.options.iteration_count, _MIN_SIZE))
        cost = self._population_count * self.target.estimate_batched_nanoseconds(particle_count)
        size = min(max(pilot_size / 2, 1_000), _FIRST_ROUND_NANOSECONDS / cost, _MAX_FIRST_SIZE)
        return round_population_size(max(size, _MIN_SIZE, 48 * len(self._posterior.space)))

    def _run_round(self, plan: PopulationPlan, key: int) -> list[poly.State]:
        """Return independent populations of `plan`."""
        self._require_memory(plan.size)
        return [
            self._run_population(plan, f"population {index + 1}", derive(key, index))
            for index in range(self._population_count)
        ]

    def _run_population(self, plan: PopulationPlan, identifier: str, key: int) -> poly.State:
        """Return the population of `plan`, or raise `InputError` if all its weights are 0."""
        population = plan.run_population(identifier, key, self.run)
        if not population["increment"] > -math.inf:
            raise self.target.build_impossible_error(plan.particle_count)
        return population


def _compute_shortfall(positions: FloatArray, evidence_error: float) -> float:
    """Return the factor by which the populations of `positions` must grow to meet the targets."""
    factors = [(evidence_error / _TARGET_EVIDENCE_ERROR) ** 2]
    for row in summarise_varying_draws(positions):
        factors += [_TARGET_ESS / row["ess"], (row["r_hat"] - 1) / (_TARGET_R_HAT - 1)]
    return float(np.nan_to_num(factors, nan=_MAX_GROWTH, posinf=_MAX_GROWTH).max())


def _describe_shortfall(error: float, size: int, shortfall: float, is_requested: bool) -> str:
    """Return the warning for populations of `size` that are too small by `shortfall`."""
    cause = (
        f"With --iterations, the populations had {size:,} particles each."
        if is_requested
        else f"The budget ({BUDGET_NANOSECONDS / 6e10:.0f} estimated CPU-minutes, or {_MAX_SIZE:,} "
        "particles in a population) ran out before the Monte Carlo error met its target."
    )
    return (
        f"{cause} The log-evidence has a standard error of {error:.2f}. For more precision, use "
        f"--method smc --iterations {round_population_size(size * min(2 * shortfall, 20))}."
    )
