"""The blocks of a stock-and-flow model: its independent components, or those of its strata."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np

from polyfilter.arrays import IntArray
from polyfilter.codegen.dependency_graph import DependencyGraph
from polyfilter.codegen.expressions import split_subscripts
from polyfilter.codegen.ir import ModelIR
from polyfilter.codegen.parameter_copies import copy_parameters_by_block
from polyfilter.filters.partition import SHARED_ROW, ParticlePartition

type _RowLabels = dict[int, str]

_SUBSCRIPTS_PATTERN = re.compile(r"\[[^\[\]]+\]")


def partition_model(
    ir: ModelIR, zero_parameters: Collection[int], by_stratum: bool
) -> ParticlePartition | None:
    """Return the independent components of `ir`, or None if fewer than two are observed.

    If `by_stratum`, components are divided further by the labels of one stratum.
    """
    graph = DependencyGraph(ir, zero_parameters)
    streams = {
        variable.index: variable.name for section in ir.observations for variable in section.stores
    }
    states = {
        variable.index: variable.name for variable in (*ir.initialise.stores, *ir.step.stores)
    }
    components = graph.label_components([*streams, *states])
    observed_rows = [row for row in streams if row in components]
    keys: Mapping[int, Hashable] = components
    if by_stratum:
        inputs = {row: graph.find_ancestors([row], states) for row in observed_rows}
        labels = _find_stratum_labels(streams | states, inputs)
        keys = {row: (component, labels.get(row)) for row, component in components.items()}
    observed_keys = dict.fromkeys(keys[row] for row in observed_rows)
    if len(observed_keys) < 2:
        return None
    # All that has no observations forms one last block, which is never resampled.
    block_by_key = {key: block for block, key in enumerate(observed_keys)}
    block_by_row = {row: block_by_key.get(key, len(observed_keys)) for row, key in keys.items()}
    row_blocks = np.zeros(ir.n_variables, np.int64)
    row_blocks[list(block_by_row)] = list(block_by_row.values())
    for row in filter(graph.is_random, set(range(ir.n_variables)) - block_by_row.keys()):
        sources = graph.find_ancestors([row], block_by_row) & block_by_row.keys()
        blocks = {block_by_row[source] for source in sources}
        row_blocks[row] = SHARED_ROW if len(blocks) > 1 else max(blocks, default=0)
    upstream_rows = graph.find_ancestors(observed_rows) & block_by_row.keys()
    return ParticlePartition(
        row_blocks,
        row_blocks[list(streams)],
        max(block_by_row.values()) + 1,
        is_exact=len(set(keys.values())) == len(set(components.values())),
        has_shared_state=any(block_by_row[row] == len(observed_keys) for row in upstream_rows),
    )


def split_model(
    ir: ModelIR,
    partition: ParticlePartition,
    zero_parameters: Collection[int],
    kept_row_count: int,
    first_parameter_row: int,
) -> tuple[ModelIR, ParticlePartition, IntArray] | None:
    """Give each block of `partition` copies of the parameters from `first_parameter_row` on.

    Return the IR, the partition of its `kept_row_count` rows and the copies, and each copy's
    parameter. Return None if a state variable that is in no block depends on those parameters.
    """
    graph = DependencyGraph(ir, zero_parameters)
    varied = DependencyGraph(ir, zero_parameters, range(first_parameter_row, ir.n_variables))
    kept_states = graph.state_variables.intersection(range(kept_row_count))
    if any(varied.is_random(row) and not graph.is_random(row) for row in kept_states):
        return None
    streams = (variable.index for section in ir.observations for variable in section.stores)
    rows = *filter(graph.is_random, range(kept_row_count)), *streams
    row_blocks = {row: max(int(partition.row_blocks[row]), 0) for row in rows}
    ir, copies = copy_parameters_by_block(ir, row_blocks, kept_row_count, first_parameter_row)
    if not copies:
        return None
    blocks, indices = np.array(copies, np.int64).T
    blocks = np.concatenate([partition.row_blocks[:kept_row_count], blocks])
    return ir, partition._replace(row_blocks=blocks), indices


def _find_stratum_labels(names: Mapping[int, str], inputs: Mapping[int, set[int]]) -> _RowLabels:
    """Return the label of each row of `names` in a stratum that all the observed rows have.

    `inputs` holds the rows that each observed row reads. The stratum is the one that labels the
    most rows, and then the largest. The result is empty if there is none.
    """
    families = _list_subscript_axes(names)
    observed_strata = [
        frozenset(axis.values()) for axes in families for axis in axes if axis.keys() & inputs
    ]
    strata = [frozenset(axis.values()) for axes in families for axis in axes]
    candidates = [
        _label_rows(families, stratum, inputs)
        for stratum in dict.fromkeys(sorted(observed_strata, key=len, reverse=True) + strata)
    ]
    return max((item for item in candidates if item.keys() >= inputs.keys()), key=len, default={})


def _list_subscript_axes(names: Mapping[int, str]) -> list[list[_RowLabels]]:
    """Return the labels along each axis of each subscripted name, from its expanded `names`."""
    families: dict[tuple[str, int], dict[int, list[str]]] = defaultdict(dict)
    for row, name in names.items():
        brackets = _SUBSCRIPTS_PATTERN.findall(name)
        subscripts = [label for text in brackets for label in split_subscripts(text)]
        families[_SUBSCRIPTS_PATTERN.sub("", name), len(subscripts)][row] = subscripts
    return [
        [{row: subscripts[axis] for row, subscripts in family.items()} for axis in range(rank)]
        for (_, rank), family in families.items()
    ]


def _label_rows(
    families: list[list[_RowLabels]], stratum: frozenset[str], inputs: Mapping[int, set[int]]
) -> _RowLabels:
    """Return the label in `stratum` of each row whose name has an axis within it.

    Numbered strata can have equal labels. The axis is then at the position where the labels of the
    `inputs` most often agree with those of their observed rows.
    """
    agreements: Counter[tuple[int, int]] = Counter()

    def collect_labels() -> _RowLabels:
        """Return the labels along the best axis of each name, under the present `agreements`."""
        labels: _RowLabels = {}
        for axes in families:
            scores = {
                position: (len(set(axis.values())), agreements[len(axes), position])
                for position, axis in enumerate(axes)
                if stratum.issuperset(axis.values())
            }
            labels |= axes[max(scores, key=scores.__getitem__)] if scores else {}
        return labels

    labels = collect_labels()
    expected = {row: labels.get(observed) for observed, rows in inputs.items() for row in rows}
    for axes in families:
        for position, axis in enumerate(axes):
            agreements[len(axes), position] += sum(expected.get(row) == axis[row] for row in axis)
    return collect_labels()
