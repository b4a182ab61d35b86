"""The networks that an analysis averages over: the model's own, or draws from its posterior."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from math import comb
from typing import Any

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.boolean.circuit import RuleCircuit, build_circuit
from polyfilter.boolean.model import WILDCARD, BooleanModel
from polyfilter.boolean.network import Gene, Rule
from polyfilter.boolean.problem import NetworkProblem
from polyfilter.boolean.settings import PROBABILITY_RANGE, NetworkSettingResolver
from polyfilter.boolean.workflows.assignments import bind_problem
from polyfilter.boolean.workflows.inputs import NetworkInputs
from polyfilter.boolean.workflows.simulation import build_unobserved_problem
from polyfilter.boolean.workflows.stored_candidates import load_candidates
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.options import Assignments, FilterOptions, SampleOptions
lazy from polyfilter.boolean.workflows.gibbs_sampling import sample_network

MAX_CLAMP_SET_COUNT = 200_000
NO_CLAMP_LABEL = "none"
type ClampSet = tuple[tuple[int, int], ...]
"""The (gene, value) pairs of one intervention."""


@dataclass(frozen=True)
class NetworkEnsemble:
    """The rules of equally probable `members` for the genes of `problem`."""

    problem: NetworkProblem
    members: Sequence[Sequence[Rule]]
    warnings: list[str]

    @cached_property
    def clamps(self) -> FloatArray:
        """The value (genes,) at which every series clamps a gene, and NaN for a free gene."""
        clamps = self._resolve_shared_setting("clamp")
        if self.problem.model.unknown:
            clamps[np.isin(self.problem.genes, self.problem.constant_genes) & np.isnan(clamps)] = 0
        return clamps

    @cached_property
    def initial(self) -> FloatArray:
        """The probability (genes,) of starting on."""
        return np.nan_to_num(self._resolve_shared_setting("initial"), nan=0.5)

    @cached_property
    def weighted_circuits(self) -> list[tuple[RuleCircuit, int]]:
        """Each distinct network, in which inputs keep their values, and its member count."""
        inputs = {self.problem.genes.index(name) for name in self.problem.model.inputs}
        circuits, counts = {}, Counter[bytes]()
        for rules, count in Counter(map(tuple, self.members)).items():
            circuit = build_circuit(
                [Gene(gene) if gene in inputs else rule for gene, rule in enumerate(rules)]
            )
            identity = circuit.nodes.tobytes() + circuit.rule_offsets.tobytes()
            circuits[identity] = circuit
            counts[identity] += count
        return [(circuits[identity], count) for identity, count in counts.items()]

    def summarise_members(self, values: FloatArray) -> dict[str, FloatArray]:
        """Return the mean and 95% interval over members of `values` (distinct networks, items)."""
        counts = np.array([count for _, count in self.weighted_circuits])
        low, high = np.quantile(values.repeat(counts, axis=0), [0.025, 0.975], axis=0)
        return {"mean": counts @ values / counts.sum(), "q2.5": low, "q97.5": high}

    def list_clamp_sets(self, max_size: int, excluded_genes: Sequence[int] = ()) -> list[ClampSet]:
        """Return every set of up to `max_size` clamps of free genes, the smallest first."""
        genes = np.setdiff1d(np.flatnonzero(np.isnan(self.clamps)), excluded_genes).tolist()
        sizes, total = range(min(max_size, len(genes)) + 1), 0
        for size in sizes:
            if (total := total + comb(len(genes), size) * 2**size) > MAX_CLAMP_SET_COUNT:
                raise InputError(
                    f"--max-clamps {max_size}: {len(genes):,} genes give more than the limit of "
                    f"{MAX_CLAMP_SET_COUNT:,} sets of clamps. Use {size - 1}."
                )
        return [
            tuple(zip(subset, values, strict=True))
            for size in sizes
            for subset in combinations(genes, size)
            for values in product((0, 1), repeat=size)
        ]

    def apply_clamp_set(self, clamp_set: ClampSet) -> FloatArray:
        """Return `clamps` with those of `clamp_set` added."""
        clamps = self.clamps.copy()
        for gene, value in clamp_set:
            clamps[gene] = value
        return clamps

    def name_clamp_set(self, clamp_set: ClampSet) -> dict[str, int]:
        """Return the values of `clamp_set` by gene name."""
        return {self.problem.genes[gene]: value for gene, value in clamp_set}

    def format_clamp_set(self, clamp_set: ClampSet) -> str:
        """Return text such as "Rb=0, E2F=1", or `NO_CLAMP_LABEL`."""
        pairs = self.name_clamp_set(clamp_set).items()
        return ", ".join(f"{name}={value}" for name, value in pairs) or NO_CLAMP_LABEL

    def _resolve_shared_setting(self, name: str) -> FloatArray:
        """Return the values (genes,) of the setting `name`, without its entries by series."""
        model, genes = self.problem.model, self.problem.genes
        if isinstance(setting := getattr(model, name), Mapping):
            setting = {
                key: entry
                for key, entry in setting.items()
                if key in (*genes, WILDCARD) and not isinstance(entry, Mapping)
            }
        resolver = NetworkSettingResolver(model, genes, [""])
        values = resolver.resolve_fixed_values(f"network.{name}", setting, PROBABILITY_RANGE)
        return np.asarray(values[0])


def load_ensemble(
    model: BooleanModel, assignments: Assignments, previous: Continuation | None, run: RunContext
) -> NetworkEnsemble:
    """Return the posterior's networks given the data of `previous`, or else the model's rules.

    A `previous` result that is not a posterior is replaced by one, if any edge is unknown.
    """
    if previous is None:
        if model.network is None:
            raise InputError(
                f"{model.source}: there is no network. Give `file` under [network], or an "
                "inferred network with --from."
            )
        problem = build_unobserved_problem(model, assignments)
        warning = (
            "The unknown edges have the values in the network file. Give --from to average over "
            "their posterior."
        )
        return NetworkEnsemble(problem, [problem.network.rules], [warning] * bool(model.unknown))
    problem = bind_problem(model, previous.data, assignments)
    stored, warnings = previous.model_state, list[str]()
    if len(load_candidates(problem, stored)) < 2 and model.unknown:
        # New assignments are interventions, under which the data were not measured.
        measured = bind_problem(model, previous.data, previous.assignments)
        stored, warnings = sample_stored_posterior(measured, run)
    members = [dynamics.rules for dynamics, _ in load_candidates(problem, stored)]
    return NetworkEnsemble(problem, members, warnings)


def sample_stored_posterior(
    problem: NetworkProblem, run: RunContext
) -> tuple[Mapping[str, Any], list[str]]:
    """Return Gibbs draws for `problem` in the form that `load_candidates` reads, and warnings."""
    inputs = NetworkInputs(problem, {}, FilterOptions())
    posterior = sample_network(inputs, SampleOptions("gibbs"), run)
    assert posterior.continuation is not None
    return posterior.continuation.model_state, posterior.warnings
