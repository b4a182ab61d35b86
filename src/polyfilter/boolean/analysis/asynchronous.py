"""Attractors under asynchronous updates, in which one gene, chosen uniformly, follows its rule.

An attractor is a terminal strongly connected component, which AEON finds symbolically. Its basin
fraction is the probability of absorption, estimated from random walks.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
lazy import biodivine_aeon as aeon

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.boolean.analysis.packed_states import (
    MAX_ATTRACTOR_COUNT,
    AttractorSet,
    pack_states,
    unpack_states,
)
from polyfilter.boolean.circuit import (
    FALSE_NODE,
    FIRST_DECISION_NODE,
    GENE_COLUMN,
    LOW_CHILD_COLUMN,
    TRUE_NODE,
    RuleCircuit,
    concatenate_diagrams,
)
from polyfilter.boolean.states.bit_slices import apply_rules
from polyfilter.compiler import inline, kernel
from polyfilter.errors import InputError
from polyfilter.random.streams import derive, split, uniform

MAX_SYMBOLIC_NODE_COUNT, MAX_EXPRESSION_LENGTH = 100_000, 1_000_000
# Each round of a walk has twice as many updates per gene as the one before.
_FIRST_SWEEP_COUNT, _ROUND_COUNT = 16, 8


@inline
def evaluate_rule(circuit: RuleCircuit, rule: int, state: BoolArray) -> bool:
    """Return the output of rule number `rule` of `circuit` in `state` (genes,)."""
    first, row = circuit.rule_offsets[rule], circuit.rule_offsets[rule + 1] - 1
    while row >= first:
        child = circuit.nodes[row, LOW_CHILD_COLUMN + state[circuit.nodes[row, GENE_COLUMN]]]
        row = first + child - FIRST_DECISION_NODE
    return bool(row - first + FIRST_DECISION_NODE == TRUE_NODE)


class AsynchronousNetwork:
    """The state graph of `circuit`, with the genes fixed where `clamps` (genes,) is not NaN."""

    def __init__(self, circuit: RuleCircuit, clamps: FloatArray) -> None:
        self._diagrams = np.split(circuit.nodes, circuit.rule_offsets[1:-1])
        for gene in np.flatnonzero(~np.isnan(clamps)):
            node = TRUE_NODE if clamps[gene] else FALSE_NODE
            self._diagrams[gene] = np.array([[0, node, node]])
        self._circuit, self._clamps = concatenate_diagrams(self._diagrams), clamps
        self._names = [f"g{gene:05}" for gene in range(len(clamps))]
        # The attractors of more than one state, by the bytes of their representatives.
        self._components: dict[bytes, Any] = {}
        # The closed sets of states searched so far, each with its attractors of several states.
        self._explored: list[Any] = []

    def find_attractors(self, starts: BoolArray, key: int, is_exhaustive: bool) -> AttractorSet:
        """Return the attractors that walks from `starts` (states, genes) reach.

        If `is_exhaustive`, the others are included with a basin fraction of 0.
        """
        states = np.where(np.isnan(self._clamps), starts, self._clamps == 1)
        unvisited = self._find_all_attractors() if is_exhaustive else states[:0]
        reached = []
        for round_index in range(_ROUND_COUNT):
            update_count = len(self._names) * _FIRST_SWEEP_COUNT << round_index
            _walk_states(self._circuit, states, update_count, derive(key, round_index))
            is_absorbed = self._replace_with_representatives(states)
            reached.append(states[is_absorbed])
            if not len(states := states[~is_absorbed]):
                break
        packed = pack_states(np.concatenate([*reached, unvisited]))
        representatives, labels = np.unique(packed, return_inverse=True, axis=1)
        counts = np.bincount(labels.ravel()[: sum(map(len, reached))], None, len(representatives.T))
        return self._describe_attractors(representatives, counts / len(starts))

    def list_states(self, representative: BoolArray, count: int) -> BoolArray:
        """Return up to `count` states (states, genes) of the attractor with `representative`."""
        if (component := self._components.get(representative.tobytes())) is None:
            return representative[None]
        return np.array([vertex.values() for vertex in islice(component.vertices(), count)])

    @cached_property
    def _graph(self) -> Any:
        """AEON's symbolic form of the state graph."""
        regulations = [
            f"{self._names[source]} -?? {target}"
            for target, nodes in zip(self._names, self._diagrams, strict=True)
            for source in set(nodes[:, GENE_COLUMN].tolist())
        ]
        functions = [self._format_expression(nodes) for nodes in self._diagrams]
        network = aeon.BooleanNetwork(self._names, regulations, None, functions)
        return aeon.AsynchronousGraph(network)

    @property
    def _config(self) -> Any:
        """The graph and size limit that AEON's algorithms take."""
        return {"graph": self._graph, "max_symbolic_size": MAX_SYMBOLIC_NODE_COUNT}

    def _format_expression(self, nodes: np.ndarray) -> str:
        """Return the decision diagram `nodes` as an expression in AEON's syntax."""
        expressions = ["false", "true"]
        for gene, low, high in nodes.tolist():
            name = self._names[gene]
            expressions.append(f"(({name} & {expressions[high]}) | (!{name} & {expressions[low]}))")
            if len(expressions[-1]) > MAX_EXPRESSION_LENGTH:
                raise InputError(
                    f"--update asynchronous: a rule expands to over {MAX_EXPRESSION_LENGTH:,} "
                    "characters. Give it fewer regulators, or use synchronous updates."
                )
        return expressions[-1]

    def _find_all_attractors(self) -> BoolArray:
        """Return a state of every attractor, and record those that have several.

        The search stops once it has more than `MAX_ATTRACTOR_COUNT` of either kind.
        """
        max_count = MAX_ATTRACTOR_COUNT + 1
        with _convert_size_error():
            fixed_points = aeon.FixedPoints.symbolic(self._graph)
            basin = aeon.Reachability.backward_superset(self._config, fixed_points)
            remainder = self._graph.mk_unit_colored_vertices().minus(basin)
            components = aeon.Attractors.attractors(
                self._config | {"solution_count": max_count}, remainder
            )
        states = [vertex.values() for vertex in islice(fixed_points.vertices(), max_count)]
        return np.array([*states, *map(self._record_component, components)], bool)

    def _record_component(self, component: Any) -> BoolArray:
        """Record the attractor `component`, and return its representative state."""
        representative = np.array(next(iter(component.vertices().pick_singleton())).values())
        self._components[representative.tobytes()] = component
        return representative

    def _replace_with_representatives(self, states: BoolArray) -> BoolArray:
        """Replace each of `states` that is in an attractor by its representative. Return a mask."""
        packed = pack_states(states)
        successors = packed.copy()
        apply_rules(self._circuit, successors, 0, len(states), len(packed))
        is_absorbed: BoolArray = (successors == packed).all(axis=0)
        outcomes: dict[bytes, BoolArray | None] = {}
        for index in np.flatnonzero(~is_absorbed):
            if (state_bytes := states[index].tobytes()) not in outcomes:
                outcomes[state_bytes] = self._find_representative(states[index])
            if (representative := outcomes[state_bytes]) is not None:
                states[index], is_absorbed[index] = representative, True
        return is_absorbed

    def _find_representative(self, state: BoolArray) -> BoolArray | None:
        """Return the representative of the attractor that has `state`, or None if none has."""
        context = self._graph.symbolic_context()
        valuation = aeon.BddValuation(context.bdd_variable_set(), state.tolist())
        components = next((found for bdd, found in self._explored if bdd(valuation)), None)
        if components is None:
            start = self._graph.mk_subspace(dict(zip(self._names, state.tolist(), strict=True)))
            with _convert_size_error():
                closure = aeon.Reachability.forward_superset(self._config, start)
                attractors = aeon.Attractors.xie_beerel(self._config, closure)
            components = [
                (attractor.to_bdd(), self._record_component(attractor))
                for attractor in attractors
                if not attractor.is_singleton()
            ]
            self._explored.append((closure.to_bdd(), components))
        return next((found for bdd, found in components if bdd(valuation)), None)

    def _describe_attractors(
        self, representatives: np.ndarray, fractions: FloatArray
    ) -> AttractorSet:
        """Return the attractors that have the packed `representatives` and basin `fractions`."""
        values = unpack_states(representatives, len(self._names))
        always_on, ever_on = values.copy(), values.copy()
        digests, lengths = np.zeros(len(values), np.uint64), np.ones(len(values), object)
        for index, state in enumerate(values):
            if (component := self._components.get(state.tobytes())) is not None:
                fixed_values = component.vertices().enclosing_named_subspace()
                is_varying = np.array([name not in fixed_values for name in self._names])
                always_on[index, is_varying], ever_on[index, is_varying] = False, True
                lengths[index] = component.cardinality()
                digests[index] = zlib.crc32(component.to_bdd().data_bytes())
        bounds = pack_states(always_on), pack_states(ever_on)
        return AttractorSet(representatives, *bounds, digests, lengths, fractions)


@contextmanager
def _convert_size_error() -> Iterator[None]:
    """Raise `InputError` if AEON stops at `MAX_SYMBOLIC_NODE_COUNT`."""
    try:
        yield
    except InterruptedError as error:
        if "size" not in str(error).lower():
            raise KeyboardInterrupt from None
        raise InputError(
            "--update asynchronous: the reachable states need a decision diagram of over "
            f"{MAX_SYMBOLIC_NODE_COUNT:,} nodes. Clamp the inputs with --set, or use synchronous "
            "updates."
        ) from None


@kernel
def _walk_states(circuit: RuleCircuit, states: BoolArray, update_count: int, key: int) -> None:
    """Apply `update_count` updates of uniformly chosen genes to each row of `states`, in place."""
    for index in range(len(states)):
        state, stream = states[index], split(key, index)
        for update in range(update_count):
            gene = int(uniform(stream, update) * len(state))
            state[gene] = evaluate_rule(circuit, gene, state)
