"""`attractors`: the attractors and basins of each network of an ensemble, merged."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polyfilter.arrays import BoolArray, FloatArray, UInt64Array
from polyfilter.boolean.analysis import synchronous
from polyfilter.boolean.analysis.asynchronous import AsynchronousNetwork
from polyfilter.boolean.analysis.ensemble import NetworkEnsemble
from polyfilter.boolean.analysis.packed_states import (
    MAX_ATTRACTOR_COUNT,
    AttractorSet,
    draw_initial_states,
    unpack_states,
)
from polyfilter.execution.context import RunContext

MAX_STATES_PER_ATTRACTOR, MAX_LISTED_STATE_COUNT = 1_000, 100_000
MAX_ENUMERATION_COST = 2**28
"""The number of states, over all networks, that an analysis enumerates in a few seconds."""
OSCILLATING_VALUE = 0.5
_SAMPLED_CELL_COUNT, _MIN_START_COUNT, _MAX_START_COUNT = 2**23, 512, 2**16
_STEP_COUNT, _LONG_STEP_COUNT, _MAX_UNRESOLVED_FRACTION = 2**10, 2**17, 0.001


class AttractorSummary(NamedTuple):
    """The fields of `AttractorsResult` that the analysis computes."""

    attractors: list[dict[str, Any]]
    complete: bool
    exact: bool
    basins: pd.DataFrame
    patterns: pd.DataFrame
    warnings: list[str]


class _NetworkOutcome(NamedTuple):
    """One network's largest basins, out of `found_count`, from `start_count` initial states.

    `start_count` is infinite for an enumeration. `list_states` takes a representative and a count.
    """

    attractors: AttractorSet
    found_count: int
    unresolved_fraction: float
    start_count: float
    list_states: Callable[[UInt64Array, int], BoolArray]


def summarise_attractors(
    ensemble: NetworkEnsemble, is_synchronous: bool, run: RunContext
) -> AttractorSummary:
    """Return the attractors of `ensemble`, in descending order of their mean basin fraction."""
    network_count, genes = len(ensemble.weighted_circuits), ensemble.problem.genes
    free_count = int(np.isnan(ensemble.clamps).sum())
    is_exhaustive = (
        free_count <= synchronous.MAX_ENUMERATED_GENE_COUNT
        and network_count << free_count <= MAX_ENUMERATION_COST
    )
    analyse = partial(_analyse_network, ensemble, is_synchronous, is_exhaustive, run)
    outcomes = run.map_tasks(analyse, range(network_count))
    sources, fractions, found_count = _merge_outcomes(outcomes, ensemble)
    is_present, fractions = ~np.isnan(fractions), np.nan_to_num(fractions)
    weights = np.array([count for _, count in ensemble.weighted_circuits]) / len(ensemble.members)
    start_counts = np.array([outcome.start_count for outcome in outcomes])
    statistics = ensemble.summarise_members(fractions)
    probabilities = ensemble.summarise_members(is_present.astype(float))["mean"]
    entries: list[dict[str, Any]] = []
    patterns, capacity = np.empty((len(sources), len(genes))), MAX_LISTED_STATE_COUNT
    for rank, (outcome, index) in enumerate(sources):
        attractor = outcome.attractors.select_attractors(np.array([index]))
        length = int(attractor.lengths[0])
        count = max(min(length, MAX_STATES_PER_ATTRACTOR, capacity), 1)
        states, capacity = outcome.list_states(attractor.representatives, count), capacity - count
        bounds = unpack_states(np.hstack([attractor.always_on, attractor.ever_on]), len(genes))
        patterns[rank] = np.where(bounds[0] == bounds[1], bounds[0], OSCILLATING_VALUE)
        entries.append(
            {
                "length": length,
                "basin_fraction": float(statistics["mean"][rank]),
                "probability": float(probabilities[rank]),
                "states": [row.tobytes().decode() for row in states.view(np.uint8) + ord("0")],
            }
        )
    numbers = np.arange(1, len(entries) + 1)
    basins = pd.DataFrame(
        {
            "attractor": numbers,
            "length": np.array([min(entry["length"], 1e308) for entry in entries], float),
            "basin_fraction": statistics.pop("mean"),
            "standard_error": np.sqrt((weights**2 / start_counts) @ (fractions * (1 - fractions))),
            **statistics,
            "probability": probabilities,
        }
    )
    pattern_table = pd.DataFrame(patterns, columns=list(genes))
    pattern_table.insert(0, "attractor", numbers, allow_duplicates=True)
    warnings, is_truncated = [], found_count > len(entries)
    if is_truncated:
        warnings.append(
            f"Only the {len(entries):,} largest basins of at least {found_count:,} are listed. "
            "Clamp the inputs with --set to reduce their number."
        )
    if unresolved := float(weights @ [outcome.unresolved_fraction for outcome in outcomes]):
        warnings.append(format_unresolved_warning(unresolved))
    is_complete, is_exact = is_exhaustive and not is_truncated, is_exhaustive and is_synchronous
    return AttractorSummary(entries, is_complete, is_exact, basins, pattern_table, warnings)


def format_unresolved_warning(fraction: float) -> str:
    """Return the warning that `fraction` of the trajectories reached no attractor."""
    return (
        f"{100 * fraction:.3g}% of the trajectories reached no attractor within the step limit, "
        "and count towards none. The network has very long transients or cycles."
    )


def _analyse_network(
    ensemble: NetworkEnsemble,
    is_synchronous: bool,
    is_exhaustive: bool,
    run: RunContext,
    index: int,
) -> _NetworkOutcome:
    """Return the attractors of distinct network number `index`, over uniform initial states."""
    run.make_reporter("attractors", len(ensemble.weighted_circuits))(index)
    (circuit, member_count), clamps = ensemble.weighted_circuits[index], ensemble.clamps
    initial, network = np.full(len(clamps), 0.5), AsynchronousNetwork(circuit, clamps)
    total_count = min(_SAMPLED_CELL_COUNT // len(clamps), _MAX_START_COUNT)
    count = max(total_count * member_count // len(ensemble.members), _MIN_START_COUNT)
    starts = draw_initial_states(initial, count, run.derive_key("initial states", index))
    start_count = float(count)
    if not is_synchronous:
        attractors = network.find_attractors(starts, run.derive_key("walks", index), is_exhaustive)
    elif is_exhaustive:
        attractors, start_count = synchronous.enumerate_attractors(circuit, clamps, initial), np.inf
    else:
        attractors = synchronous.sample_attractors(circuit, clamps, starts, _STEP_COUNT)
        if attractors.basin_fractions.sum() < 1 - _MAX_UNRESOLVED_FRACTION:
            starts, start_count = starts[:_MIN_START_COUNT], _MIN_START_COUNT
            attractors = synchronous.sample_attractors(circuit, clamps, starts, _LONG_STEP_COUNT)

    def list_states(representative: UInt64Array, state_count: int) -> BoolArray:
        """Return `state_count` states of the attractor with the packed `representative`."""
        if is_synchronous:
            return synchronous.list_cycle_states(circuit, clamps, representative[:, 0], state_count)
        return network.list_states(unpack_states(representative, len(clamps))[0], state_count)

    fractions = attractors.basin_fractions
    largest = attractors.select_attractors((-fractions).argsort(stable=True)[:MAX_ATTRACTOR_COUNT])
    unresolved = round(1 - fractions.sum(), 9)
    return _NetworkOutcome(largest, len(fractions), unresolved, start_count, list_states)


def _merge_outcomes(
    outcomes: list[_NetworkOutcome], ensemble: NetworkEnsemble
) -> tuple[list[tuple[_NetworkOutcome, int]], FloatArray, int]:
    """Identify equal attractors across networks, and keep those with the largest mean basins.

    Return an outcome and index for each, its basin fractions (networks, attractors) with NaN where
    a network lacks it, and a lower bound on the number of distinct attractors.
    """
    occurrences: dict[tuple[bytes, int], list[tuple[int, int, float]]] = {}
    for network, outcome in enumerate(outcomes):
        found = outcome.attractors
        rows = zip(found.representatives.T, found.digests, found.basin_fractions, strict=True)
        for index, (state, digest, fraction) in enumerate(rows):
            occurrences.setdefault((state.tobytes(), digest), []).append((network, index, fraction))
    circuits = ensemble.weighted_circuits
    groups = sorted(
        occurrences.values(),
        key=lambda group: -sum(circuits[network][1] * fraction for network, _, fraction in group),
    )[:MAX_ATTRACTOR_COUNT]
    fractions = np.full((len(outcomes), len(groups)), np.nan)
    for rank, group in enumerate(groups):
        for network, _, fraction in group:
            fractions[network, rank] = fraction
    sources = [(outcomes[group[0][0]], group[0][1]) for group in groups]
    return sources, fractions, max(len(occurrences), *(entry.found_count for entry in outcomes))
