"""`design`: the expected information of each possible experiment about the undecided edges.

An experiment is one new series under a set of clamps. It is simulated from posterior draws, and
scored by the mean Kullback-Leibler divergence of each edge's updated probabilities from the
current ones, which estimates their mutual information with the new data.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import entr, expit, rel_entr

from polyfilter.arrays import BoolArray, FloatArray, IntArray
from polyfilter.boolean.analysis.ensemble import ClampSet, NetworkEnsemble, sample_stored_posterior
from polyfilter.boolean.analysis.information import infer_rule_weights, simulate_states
from polyfilter.boolean.analysis.screening import SUMMARY_ENTRY_COUNT
from polyfilter.boolean.circuit import build_circuit
from polyfilter.boolean.evidence import build_transition_tables
from polyfilter.boolean.model import EDGE_DECISION_THRESHOLD
from polyfilter.boolean.network import Rule
from polyfilter.boolean.problem import NetworkProblem
from polyfilter.boolean.rules.open_rules import RuleChoice, build_open_rules
from polyfilter.boolean.workflows.stored_candidates import load_candidates
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.memory import require_memory
from polyfilter.protocols.continuation import Continuation
from polyfilter.random.streams import make_generator

MAX_EXPERIMENT_ROW_COUNT = 10_000
_MIN_SIMULATION_COUNT, _MAX_SIMULATION_COUNT = 64, 800
# In evaluations of a node. Drawing and scoring a measurement costs about `_MEASUREMENT_COST`.
_TOTAL_COST, _MEASUREMENT_COST = 3e9, 100
_SIGNS = np.array([-1, 0, 1])


class DesignSummary(NamedTuple):
    """The fields of `DesignResult` that the analysis computes."""

    members: int
    steps: int
    undecided: list[str]
    entropy: float
    ranking: list[dict[str, Any]]
    experiments: pd.DataFrame
    edge_information: pd.DataFrame
    warnings: list[str]


class _EdgeGroup(NamedTuple):
    """One gene's undecided edges: whether each of its `rules` gives them each sign.

    `indicators` is (edges, signs, rules), and `probabilities` (edges, signs) is the posterior.
    """

    names: list[str]
    rules: slice
    indicators: FloatArray
    probabilities: FloatArray


class _ExperimentSimulator:
    """The candidate rules of the `stored` posterior, and simulations of `row_count` rows."""

    def __init__(
        self, problem: NetworkProblem, stored: Mapping[str, Any], row_count: int, key: int
    ) -> None:
        networks = load_candidates(problem, stored)
        self.ensemble = NetworkEnsemble(problem, [dynamics.rules for dynamics, _ in networks], [])
        self.edge_groups: list[_EdgeGroup] = []
        self._problem, self._key = problem, key
        self._index_rules(stored)
        # A new series has the mean of any parameter that differs between series.
        self._values = {
            name: np.array([values[name].mean(axis=0) for _, values in networks])
            for name in problem.parameters
        }
        gaps = np.diff(problem.schedule.step_index_by_row)[
            np.diff(problem.series_index_by_row) == 0
        ]
        first_steps = problem.schedule.step_index_by_row[problem.first_row_indices]
        offset = int(np.median(first_steps - problem.schedule.series_start_steps))
        self._row_steps = offset + np.arange(row_count) * (int(np.median(gaps)) if len(gaps) else 1)
        self._input_values = np.full(len(problem.genes), np.nan)
        for gene in map(problem.genes.index, problem.model.inputs):
            regimes = problem.regimes
            values = regimes.fixed_on_probabilities[regimes.regime_index_by_step, gene]
            self._input_values[gene] = values.mean() > 0.5

    def plan_simulation_count(self, experiment_count: int) -> int:
        """Return the number of simulations of each experiment that the budget allows."""
        step_count, gene_count = int(self._row_steps[-1]) + 1, len(self._problem.genes)
        step_cost = len(self._circuit.nodes) + _MEASUREMENT_COST * gene_count
        count = int(_TOTAL_COST / (experiment_count * step_count * step_cost))
        count = min(max(count, _MIN_SIMULATION_COUNT), _MAX_SIMULATION_COUNT)
        require_memory(100.0 * count * step_count * gene_count, "This design", "Lower --steps.")
        return count

    def score_experiment(self, clamp_set: ClampSet, count: int) -> tuple[FloatArray, float, float]:
        """Return each edge's information in bits, from `count` simulations under `clamp_set`.

        Also return the standard error of their sum, and the expected number of edges decided.
        """
        weights = self._simulate_rule_weights(clamp_set, count)
        divergences, decided_count = [np.zeros((0, count))], 0.0
        for group in self.edge_groups:
            updated = group.indicators @ weights[group.rules]
            divergences.append(rel_entr(updated, group.probabilities[..., None]).sum(axis=1))
            decided_count += (updated.max(axis=1) >= EDGE_DECISION_THRESHOLD).sum() / count
        bits = np.maximum(np.concatenate(divergences), 0) / np.log(2)
        return bits.mean(axis=1), bits.sum(axis=0).std(ddof=1) / np.sqrt(count), decided_count

    def _index_rules(self, stored: Mapping[str, Any]) -> None:
        """List each gene's distinct rules with their probabilities, and its undecided edges."""
        genes, members = self._problem.genes, self.ensemble.members
        open_rules = {
            rule.target: (index, rule) for index, rule in enumerate(build_open_rules(self._problem))
        }
        rules: list[Rule] = []
        self._rule_indices: IntArray = np.empty((len(members), len(genes)), np.int64)
        for gene, name in enumerate(genes):
            first = len(rules)
            if gene not in open_rules:
                self._rule_indices[:, gene] = first
                rules.append(members[0][gene])
                continue
            position, open_rule = open_rules[gene]
            numbers: dict[RuleChoice, int] = {}
            for member, entry in enumerate(stored["members"]):
                edges, bias = entry["choices"][position]
                choice = RuleChoice(tuple(map(tuple, edges)), bias)
                self._rule_indices[member, gene] = first + numbers.setdefault(choice, len(numbers))
            rules += map(open_rule.build_rule, numbers)
            signs = np.array([open_rule.compute_edge_signs(choice) for choice in numbers])
            indicators = (signs.T[:, None] == _SIGNS[:, None]).astype(float)
            counts = np.bincount(self._rule_indices[:, gene] - first)
            probabilities = indicators @ counts / len(members)
            undecided = np.flatnonzero(probabilities.max(axis=1) < EDGE_DECISION_THRESHOLD)
            names = [f"{genes[open_rule.sources[index]]} -> {name}" for index in undecided]
            rule_range = slice(first, len(rules))
            self.edge_groups.append(
                _EdgeGroup(names, rule_range, indicators[undecided], probabilities[undecided])
            )
        self._circuit = build_circuit(rules)
        self._rule_ranges = np.append(self._rule_indices.min(axis=0), len(rules))
        self._rule_probabilities = np.bincount(self._rule_indices.ravel()) / len(members)

    def _simulate_rule_weights(self, clamp_set: ClampSet, count: int) -> FloatArray:
        """Return the rules' probabilities (rules, simulations) after each simulated experiment."""
        # Every experiment has the same random numbers, so their differences are more precise.
        generator, ensemble = make_generator(self._key), self.ensemble
        members = np.resize(generator.permutation(len(ensemble.members)), count)
        values = {name: array[members] for name, array in self._values.items()}
        clamps = ensemble.apply_clamp_set(clamp_set)
        fixed = np.where(np.isnan(clamps), self._input_values, clamps)
        initial = np.where(np.isnan(fixed), ensemble.initial, fixed)
        tables = build_transition_tables(
            values["noise"], values["update"], np.tile(fixed, (count, 1))
        )[..., 1].copy()
        variates = generator.random((self._row_steps[-1] + 1, count, len(fixed)))
        circuit = self._circuit
        states = simulate_states(circuit, self._rule_indices[members], initial, tables, variates)
        evidence = np.full(states.shape, 0.5)
        genes = np.flatnonzero(~self._problem.missing_mask.all(axis=0))
        if len(genes):
            evidence[np.ix_(self._row_steps, range(count), genes)] = self._measure_states(
                states[self._row_steps][..., genes],
                {name: array[:, genes] for name, array in values.items()},
                generator,
            )
        weights = np.tile(self._rule_probabilities[:, None], count)
        tables, evidence = tables.transpose(1, 2, 0).copy(), evidence.transpose(0, 2, 1).copy()
        infer_rule_weights(circuit, self._rule_ranges, initial, tables, evidence, weights)
        return weights

    def _measure_states(
        self, states: BoolArray, values: dict[str, FloatArray], generator: np.random.Generator
    ) -> FloatArray:
        """Draw a measurement of each of `states`, and return its likelihood of on, normalised."""
        family, depth = self._problem.observation_family, np.median(self._problem.depth, axis=0)
        off, on = (
            family.compute_distribution_arguments(values.__getitem__, is_on, depth)
            for is_on in (False, True)
        )
        arguments = (np.where(states, *pair) for pair in zip(on, off, strict=True))
        measured = np.asarray(family.draw_measurements(generator, *arguments), float)
        with np.errstate(divide="ignore"):
            log_on, log_off = (family.compute_log_density(measured, *entry) for entry in (on, off))
        return np.asarray(expit(log_on - log_off))


def rank_experiments(
    problem: NetworkProblem,
    previous: Continuation | None,
    max_clamp_count: int,
    row_count: int | None,
    run: RunContext,
) -> DesignSummary:
    """Rank the experiments with up to `max_clamp_count` clamps, and `row_count` rows each.

    `previous` is a result for the same data and assignments, whose posterior draws are reused.
    `row_count` defaults to the median length of the series.
    """
    if not build_open_rules(problem):
        raise InputError(
            f"{problem.model.source}: design needs unknown edges. List them as `unknown` under "
            "[network]."
        )
    if row_count is None:
        median = int(np.median(np.bincount(problem.series_index_by_row)))
        row_count = min(max(median, 2), MAX_EXPERIMENT_ROW_COUNT)
    elif not 2 <= row_count <= MAX_EXPERIMENT_ROW_COUNT:
        raise InputError(f"steps must be from 2 to {MAX_EXPERIMENT_ROW_COUNT:,}; got {row_count}.")
    clamp_sets = NetworkEnsemble(problem, [], []).list_clamp_sets(max_clamp_count)
    if previous and len(previous.model_state["members"]) > 1:
        stored, warnings = previous.model_state, list[str]()
    else:
        stored, warnings = sample_stored_posterior(problem, run)
    simulator = _ExperimentSimulator(problem, stored, row_count, run.derive_key("design"))
    count, ensemble = simulator.plan_simulation_count(len(clamp_sets)), simulator.ensemble
    report_progress = run.make_reporter("designing", len(clamp_sets))

    def score_experiment(index: int) -> tuple[FloatArray, float, float]:
        """Return the scores of the experiment with the clamp set number `index`."""
        report_progress(index)
        return simulator.score_experiment(clamp_sets[index], count)

    scores = run.map_tasks(score_experiment, range(len(clamp_sets)))
    bits, errors, decided_counts = map(np.array, zip(*scores, strict=True))
    labels, totals = [ensemble.format_clamp_set(entry) for entry in clamp_sets], bits.sum(axis=1)
    order = (-totals).argsort(stable=True)
    experiments = pd.DataFrame(
        {
            "clamps": labels,
            "information": totals,
            "standard_error": errors,
            "expected_decided": decided_counts,
        }
    )
    names = [name for group in simulator.edge_groups for name in group.names]
    probabilities = np.concatenate([group.probabilities for group in simulator.edge_groups])
    entropies = entr(probabilities).sum(axis=1) / np.log(2)
    edges = pd.DataFrame(
        {
            "edge": pd.Series(names, dtype=str),
            "entropy": entropies,
            "information": bits[order[0]],
            "best_clamps": pd.Series([labels[index] for index in bits.argmax(axis=0)], dtype=str),
            "best_information": bits.max(axis=0),
        }
    )
    ranking = [
        {"clamps": ensemble.name_clamp_set(clamp_sets[index]), "information": float(totals[index])}
        for index in order[:SUMMARY_ENTRY_COUNT]
    ]
    experiments, entropy = experiments.iloc[order].reset_index(drop=True), float(entropies.sum())
    return DesignSummary(
        len(ensemble.members), row_count, names, entropy, ranking, experiments, edges, warnings
    )
