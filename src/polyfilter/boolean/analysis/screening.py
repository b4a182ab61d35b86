"""`screen`: the probability of a phenotype under each set of clamps.

A trajectory reaches the phenotype if every state of its attractor has it.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray, UInt64Array
from polyfilter.boolean.analysis import synchronous
from polyfilter.boolean.analysis.asynchronous import AsynchronousNetwork
from polyfilter.boolean.analysis.attractors import MAX_ENUMERATION_COST, format_unresolved_warning
from polyfilter.boolean.analysis.ensemble import ClampSet, NetworkEnsemble
from polyfilter.boolean.analysis.packed_states import AttractorSet, draw_initial_states, pack_states
from polyfilter.errors import InputError, format_suggestion
from polyfilter.execution.context import RunContext

SUMMARY_ENTRY_COUNT = 20
# The overhead of one enumeration, in states.
_ENUMERATION_OVERHEAD = 2**15
# Word counts for synchronous trajectories, and gene counts for asynchronous ones.
_SAMPLED_WORD_COUNT, _WALKED_GENE_COUNT = 2**23, 2**23
_MIN_START_COUNT, _MAX_START_COUNT, _MIN_NETWORK_START_COUNT = 256, 2**16, 8
_BATCH_TRAJECTORY_COUNT, _MAX_STEP_COUNT = 2**16, 2**12


class ScreenSummary(NamedTuple):
    """The fields of `ScreenResult` that the analysis computes."""

    baseline: float
    exact: bool
    ranking: list[dict[str, Any]]
    interventions: pd.DataFrame
    warnings: list[str]


@dataclass(frozen=True)
class _Screen:
    """The packed genes (words, 1) that must be on and off, and how basins are measured.

    `start_counts` has the initial states of each distinct network, or is None for an enumeration.
    """

    ensemble: NetworkEnsemble
    on_mask: UInt64Array
    off_mask: UInt64Array
    is_synchronous: bool
    start_counts: list[int] | None
    run: RunContext

    def measure_clamp_sets(self, network: int, clamp_sets: list[ClampSet]) -> FloatArray:
        """Return the probabilities (sets, 2) of the phenotype, and of reaching any attractor."""
        ensemble, circuit = self.ensemble, self.ensemble.weighted_circuits[network][0]
        clamps = np.array([ensemble.apply_clamp_set(clamp_set) for clamp_set in clamp_sets])
        if self.start_counts is None:
            sets = (
                synchronous.enumerate_attractors(circuit, row, ensemble.initial) for row in clamps
            )
        else:
            # Common random numbers make the differences between sets more precise.
            key = self.run.derive_key("initial states", network)
            starts = draw_initial_states(ensemble.initial, self.start_counts[network], key)
            if self.is_synchronous:
                cycles = synchronous.trace_cycles(circuit, starts, clamps, _MAX_STEP_COUNT)
                return np.asarray(self._weigh_outcomes(cycles).reshape(2, len(clamps), -1).sum(2).T)
            key = self.run.derive_key("walks", network)
            sets = (
                AsynchronousNetwork(circuit, row).find_attractors(starts, key, False)
                for row in clamps
            )
        return np.array([self._weigh_outcomes(attractors).sum(axis=1) for attractors in sets])

    def _weigh_outcomes(self, attractors: AttractorSet) -> FloatArray:
        """Return the basin fractions (2, attractors) that have the phenotype, and that resolved."""
        violations = (self.on_mask & ~attractors.always_on) | (self.off_mask & attractors.ever_on)
        resolved = attractors.basin_fractions * (attractors.lengths > 0)
        return np.array([resolved * ~violations.any(axis=0), resolved])


def screen_clamps(
    ensemble: NetworkEnsemble,
    phenotype: Mapping[str, float],
    max_clamp_count: int,
    is_synchronous: bool,
    run: RunContext,
) -> ScreenSummary:
    """Rank the sets of up to `max_clamp_count` clamps by the probability of `phenotype`.

    The genes of `phenotype` are not clamped. Ties go to the smaller set.
    """
    targets = _resolve_phenotype(phenotype, ensemble.problem.genes)
    clamp_sets = ensemble.list_clamp_sets(max_clamp_count, np.flatnonzero(targets >= 0).tolist())
    start_counts = _plan_start_counts(ensemble, clamp_sets, is_synchronous)
    masks = pack_states(targets[None] == 1), pack_states(targets[None] == 0)
    screen = _Screen(ensemble, *masks, is_synchronous, start_counts, run)
    network_count = len(ensemble.weighted_circuits)
    batch_size = 8
    if start_counts and is_synchronous:
        batch_size = max(_BATCH_TRAJECTORY_COUNT // max(start_counts), 1)
    offsets = range(0, len(clamp_sets), batch_size)
    report_progress = run.make_reporter("screening", network_count * len(offsets))

    def measure_batch(index: int) -> FloatArray:
        """Return the probabilities of batch number `index`, in order of network."""
        report_progress(index)
        network, batch = divmod(index, len(offsets))
        return screen.measure_clamp_sets(
            network, clamp_sets[offsets[batch] : offsets[batch] + batch_size]
        )

    batches = run.map_tasks(measure_batch, range(network_count * len(offsets)))
    # Rounding makes equal probabilities tie, whatever the order of their sums.
    values, resolved = np.concatenate(batches).T.reshape(2, network_count, -1).round(12)
    statistics = ensemble.summarise_members(values)
    means = statistics.pop("mean").round(12)
    weights = np.array([count for _, count in ensemble.weighted_circuits]) / len(ensemble.members)
    variances = (weights**2 / np.array(start_counts or np.inf)) @ (values * (1 - values))
    table = pd.DataFrame(
        {
            "clamps": [ensemble.format_clamp_set(clamp_set) for clamp_set in clamp_sets],
            "clamp_count": [len(clamp_set) for clamp_set in clamp_sets],
            "probability": means,
            "standard_error": np.sqrt(variances),
            **statistics,
            "gain": means - _find_best_subset_values(clamp_sets, means),
        }
    ).sort_values("probability", ascending=False, kind="stable")
    ranking = [
        {"clamps": ensemble.name_clamp_set(clamp_sets[index]), "probability": float(means[index])}
        for index in table.index[:SUMMARY_ENTRY_COUNT]
    ]
    unresolved = round(1 - float(weights @ resolved.mean(axis=1)), 9)
    warnings = [format_unresolved_warning(unresolved)] * (unresolved > 0)
    table = table.reset_index(drop=True)
    return ScreenSummary(float(means[0]), start_counts is None, ranking, table, warnings)


def _resolve_phenotype(phenotype: Mapping[str, float], genes: tuple[str, ...]) -> np.ndarray:
    """Return the value (genes,) that `phenotype` requires of each gene, or -1 for none."""
    targets = np.full(len(genes), -1)
    for name, value in phenotype.items():
        if name not in genes:
            raise InputError(
                f"--phenotype: '{name}' is not a gene. {format_suggestion(name, genes)}"
            )
        if value not in (0, 1):
            raise InputError(f"--phenotype {name}: the value must be 0 or 1; got {value:g}.")
        targets[genes.index(name)] = value
    return targets


def _plan_start_counts(
    ensemble: NetworkEnsemble, clamp_sets: list[ClampSet], is_synchronous: bool
) -> list[int] | None:
    """Return the number of initial states for each distinct network, or None to enumerate."""
    free_count, gene_count = int(np.isnan(ensemble.clamps).sum()), len(ensemble.clamps)
    if is_synchronous and free_count <= synchronous.MAX_ENUMERATED_GENE_COUNT:
        cost = sum(2 ** (free_count - len(entry)) + _ENUMERATION_OVERHEAD for entry in clamp_sets)
        if cost * len(ensemble.weighted_circuits) <= MAX_ENUMERATION_COST:
            return None
    budget = (
        _SAMPLED_WORD_COUNT // (1 + gene_count // 64)
        if is_synchronous
        else _WALKED_GENE_COUNT // gene_count
    )
    total = min(max(budget // len(clamp_sets), _MIN_START_COUNT), _MAX_START_COUNT)
    return [
        max(total * count // len(ensemble.members), _MIN_NETWORK_START_COUNT)
        for _, count in ensemble.weighted_circuits
    ]


def _find_best_subset_values(clamp_sets: list[ClampSet], values: FloatArray) -> FloatArray:
    """Return the highest of `values` over each set's proper subsets, or its own if it is empty."""
    maxima: dict[ClampSet, float] = {(): values[0]}
    result = values.copy()
    for index, clamp_set in enumerate(clamp_sets[1:], 1):
        subsets = (
            clamp_set[:omitted] + clamp_set[omitted + 1 :] for omitted in range(len(clamp_set))
        )
        result[index] = max(maxima[subset] for subset in subsets)
        maxima[clamp_set] = max(result[index], values[index])
    return result
