"""`sample --method nuts`: NUTS chains from the modes of a posterior whose likelihood is exact.

Chains do not cross between modes, so `auto` uses them only after a search has found a single one,
and uses SMC if they then fail their diagnostics.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job, StateCallback
from polyfilter.inference import nuts
from polyfilter.inference.bridge_sampling import estimate_log_evidence
from polyfilter.inference.convergence import summarise_varying_draws
from polyfilter.inference.metropolis_sampler import has_saved_chains
from polyfilter.inference.posterior_modes import PosteriorDensity, PosteriorMode, find_modes
from polyfilter.inference.smc_sampler import SMC_SAMPLING
from polyfilter.inference.student_mixture import estimate_shrunk_moments
from polyfilter.memory import require_memory
from polyfilter.protocols.exact_likelihood import ExactLikelihoodModel
from polyfilter.protocols.options import DEFAULT_CHAIN_COUNT, SampleOptions
from polyfilter.protocols.outputs import PosteriorDraws, PosteriorSummary
from polyfilter.protocols.targets import ProgressReporter
from polyfilter.random.streams import make_generator
from polyfilter.registry import AUTO

# With fewer unknowns, SMC is faster.
_MIN_AUTO_UNKNOWN_COUNT = 10
# Each warm-up window but the last ends by estimating the covariance, from all the chains.
_WARMUP_WINDOWS, _INITIAL_STEP_SIZE = (25, 50, 100, 40), 0.3
_FIRST_DRAW_COUNT, _MAX_DRAW_COUNT, _MIN_EVIDENCE_DRAW_COUNT = 500, 8_000, 100
_TARGET_ESS, _TARGET_R_HAT, _MAX_DIVERGENT_FRACTION = 500, 1.02, 0.01
_BUDGET_NANOSECONDS, _TYPICAL_TRAJECTORY_LENGTH = 3e11, 15
# A step that halves removes most divergences.
_MAX_STEP_HALVINGS = 2


class NutsSampler:
    """The `Sampler` that runs NUTS with a dense mass matrix."""

    def sample_posterior(
        self, model: ExactLikelihoodModel, options: SampleOptions, run: RunContext
    ) -> PosteriorSummary:
        """Return the summarised draws, and the evidence if the posterior has one mode."""
        target, is_auto = model.prepare_posterior(run), options.method == AUTO
        density = PosteriorDensity(model.build_exact_likelihood(run))
        sample_by_smc = partial(SMC_SAMPLING.sample_posterior, model, options, run)
        if is_auto and not _is_nuts_preferred(density, options, run):
            return sample_by_smc()
        chain_count = options.chain_count or DEFAULT_CHAIN_COUNT
        draw_count = options.iteration_count or _FIRST_DRAW_COUNT
        cell_count = chain_count * draw_count * (len(density.names) + 4)
        require_memory(64.0 * cell_count, "These draws", "Ask for fewer.")
        transition_count = chain_count * (sum(_WARMUP_WINDOWS) + draw_count)
        density = density.prepare_gradients(_TYPICAL_TRAJECTORY_LENGTH * transition_count)
        modes, is_search_confirmed = find_modes(density, run)
        if is_auto and not (len(modes) == 1 and is_search_confirmed):
            return sample_by_smc()
        if not modes:
            raise target.build_impossible_error(1)
        chains = _ChainSet(density, chain_count, run)
        positions, statistics = chains.draw_sample(modes, options.iteration_count)
        warnings = _list_warnings(len(modes), statistics)
        if is_auto and (warnings or not _is_precise(positions)):
            return sample_by_smc()
        draws = PosteriorDraws(
            positions=positions,
            keys=np.zeros(positions.shape[:2], np.int64),
            particle_count=1,
            method="nuts",
            acceptance_rate=float(statistics[..., nuts.ACCEPTANCE].mean()),
            warnings=warnings,
        )
        summary = target.summarise_draws(draws, options)
        if warnings or positions.shape[1] < _MIN_EVIDENCE_DRAW_COUNT:
            return replace(summary, is_converged=summary.is_converged and not warnings)
        log_evidence, error = estimate_log_evidence(density, positions, run)
        return replace(summary, log_evidence=log_evidence, log_evidence_error=error)

    def build_wiring(self) -> poly.Lens:
        """Return the machine of one chain, for drawing a diagram. It cannot be run."""
        return nuts.build_nuts_machine(cast(Any, None), cast(Any, None))


NUTS_SAMPLING = NutsSampler()


@dataclass(frozen=True)
class _ChainSet:
    """`chain_count` chains on `density`, which share a mass matrix and a step size."""

    density: PosteriorDensity
    chain_count: int
    run: RunContext

    def draw_sample(
        self, modes: list[PosteriorMode], draw_count: int | None
    ) -> tuple[FloatArray, FloatArray]:
        """Return the positions and statistics (chains, draws, ...) after the warm-up.

        Without a `draw_count`, the chains double in length until they are precise.
        """
        starts, root, log_step_size = self._warm_up(modes)
        for halving_count in range(_MAX_STEP_HALVINGS + 1):
            stage, length = f"sampling {halving_count + 1}", draw_count or _FIRST_DRAW_COUNT
            positions, statistics = self._run_chains(stage, starts, root, log_step_size, length)
            if _is_divergence_rare(statistics) or halving_count == _MAX_STEP_HALVINGS:
                break
            starts, log_step_size = positions[:, -1], log_step_size - math.log(2)
        while not draw_count and not _is_precise(positions) and self._can_double(statistics):
            stage, length = f"sampling after {positions.shape[1]}", positions.shape[1]
            more = self._run_chains(stage, positions[:, -1], root, log_step_size, length)
            positions, statistics = (
                np.hstack([positions, more[0]]),
                np.hstack([statistics, more[1]]),
            )
        return positions, statistics

    def _warm_up(self, modes: list[PosteriorMode]) -> tuple[FloatArray, FloatArray, float]:
        """Return the chains' positions, the covariance root and the log step size."""
        starts, root = self._draw_starts(modes), modes[0].root
        log_step_size = math.log(_INITIAL_STEP_SIZE)
        for number, length in enumerate(_WARMUP_WINDOWS, 1):
            positions, statistics = self._run_chains(
                f"warm-up {number}", starts, root, log_step_size, length, is_adapting=True
            )
            starts = positions[:, -1]
            log_step_size = float(statistics[:, length // 2 :, nuts.LOG_STEP_SIZE].mean())
            if number < len(_WARMUP_WINDOWS):
                root = self._refit_root(root, positions)
        return starts, root, log_step_size

    def _refit_root(self, root: FloatArray, positions: FloatArray) -> FloatArray:
        """Return the covariance root that minimises the Fisher divergence from `positions`.

        That is the geometric mean of the draws' covariance and their gradients' precision. It needs
        fewer draws than the covariance alone, and allows longer steps where the curvature varies.
        """
        points = positions.reshape(-1, len(root))
        gradients = np.array([self.density.compute_gradient(point)[1] for point in points]) @ root
        # Each chain is centred alone, since they may be at different modes.
        centred = (positions - positions.mean(axis=1, keepdims=True)).reshape(points.shape)
        covariance, gradient_covariance = (
            estimate_shrunk_moments(rows, np.ones(len(rows)), np.eye(len(root)))[1]
            for rows in (np.linalg.solve(root, centred.T).T, gradients)
        )
        factor = np.linalg.cholesky(covariance)
        eigenvalues, eigenvectors = np.linalg.eigh(factor.T @ gradient_covariance @ factor)
        refitted: FloatArray = root @ factor @ eigenvectors / eigenvalues**0.25
        return refitted

    def _draw_starts(self, modes: list[PosteriorMode]) -> FloatArray:
        """Return a start for each chain, from the Laplace approximations of `modes` in turn."""
        generator, starts = make_generator(self.run.derive_key("nuts starts")), []
        for index in range(self.chain_count):
            point, root, _ = modes[index % len(modes)]
            # On a curved ridge or near the domain's edge, a full offset is far down the density.
            scales = np.append(0.5 ** np.arange(6), 0.0)[:, None]
            candidates = point + scales * (root @ generator.standard_normal(len(point)))
            values = self.density.evaluate_points(candidates)
            starts.append(candidates[np.argmax(values > values[-1] - 2 * len(point) - 2)])
        return np.array(starts)

    def _run_chains(
        self,
        stage: str,
        starts: FloatArray,
        root: FloatArray,
        log_step_size: float,
        length: int,
        is_adapting: bool = False,
    ) -> tuple[FloatArray, FloatArray]:
        """Return the positions and statistics of `length` transitions from each of `starts`."""
        jobs = []
        for number, start in enumerate(starts, 1):
            label, key = f"NUTS chain {number}, {stage}", self.run.derive_key("nuts", stage, number)
            state = nuts.create_chain_state(start, root, log_step_size, is_adapting, length, key)
            advance = partial(_run_chain, self.density, self.run.make_reporter(label, length))
            jobs.append(Job(label, advance, state, length))
        states = self.run.run_jobs(jobs)
        positions = np.array([state["positions"] for state in states])
        return positions, np.array([state["statistics"] for state in states])

    def _can_double(self, statistics: FloatArray) -> bool:
        """Return whether the budget allows twice the draws that have `statistics`."""
        cost = statistics[..., nuts.GRADIENT_COUNT].sum() * self.density.gradient_nanoseconds
        return bool(2 * cost < _BUDGET_NANOSECONDS and statistics.shape[1] < _MAX_DRAW_COUNT)


def _run_chain(
    density: PosteriorDensity, report: ProgressReporter, state: poly.State, callback: StateCallback
) -> poly.State:
    """Run one chain from `state`, and return its final state."""
    return poly.run(nuts.build_nuts_machine(density.compute_gradient, report), state, callback)


def _is_nuts_preferred(density: PosteriorDensity, options: SampleOptions, run: RunContext) -> bool:
    """Return whether `auto` tries NUTS: for many unknowns with a fast gradient and no jumps."""
    if options.chain_count or options.iteration_count or has_saved_chains(run):
        return False
    is_large = len(density.names) >= _MIN_AUTO_UNKNOWN_COUNT
    return bool(is_large and not density.is_differenced and density.is_continuous)


def _is_precise(positions: FloatArray) -> bool:
    """Return whether every unknown of `positions` meets the targets for ESS and R-hat."""
    rows = summarise_varying_draws(positions)
    return all(row["ess"] >= _TARGET_ESS and row["r_hat"] < _TARGET_R_HAT for row in rows)


def _is_divergence_rare(statistics: FloatArray) -> bool:
    """Return whether few enough transitions diverged to leave the draws unbiased."""
    return bool(statistics[..., nuts.DIVERGENCE].mean() <= _MAX_DIVERGENT_FRACTION)


def _list_warnings(mode_count: int, statistics: FloatArray) -> list[str]:
    """Return warnings about several modes, and about divergent transitions."""
    warnings = []
    if mode_count > 1:
        warnings.append(
            f"The posterior has at least {mode_count} modes, which NUTS chains do not weight. Use "
            "--method smc."
        )
    if not _is_divergence_rare(statistics):
        warnings.append(
            f"{statistics[..., nuts.DIVERGENCE].mean():.1%} of the transitions diverged or left "
            "the model's domain, so the draws may be biased. Use --method smc."
        )
    return warnings
