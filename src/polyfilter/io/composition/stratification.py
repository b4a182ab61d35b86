"""The product of a model and a set of groups, with any flows between the groups.

Each group has a copy of the model. If the groups are the stocks of a second model, each stock of
the first has a copy of the second's flows.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    combine_terms_pairwise,
    format_subscripted_name,
    list_expression_nodes,
    list_random_draws,
    list_referenced_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError
from polyfilter.io.composition.parts import (
    ENTRY_TABLES,
    ModelPart,
    get_base_name,
    locate_entry,
    map_endpoints,
)
from polyfilter.io.strata import Labels, Strata, VariableShape, canonicalise_identifier
from polyfilter.io.strata_expansion import parse_subscripted_name
from polyfilter.stockflow.formula_mapping import substitute_in_entry
from polyfilter.stockflow.model import Flow, StockFlowModel


class Grouping(NamedTuple):
    """The `labels` of each group, along the strata `axes`."""

    axes: Labels
    labels: list[Labels]


@dataclass(frozen=True)
class StratificationRules:
    """What the including file says about a stratified part.

    Its `shared` names are not copied, and its `unmoved` stocks do not move between groups.
    `parent_axes` has the strata of the names that the file defines with subscripts.
    """

    shared: Collection[str]
    unmoved: Collection[str]
    parent_axes: Mapping[str, Labels]
    input_names: Collection[str]


def split_labels(name: str) -> Labels:
    """Return the base name of the scalar entry `name`, and then its subscripts."""
    reference = parse_subscripted_name(name)
    return reference.name, *reference.subscripts


def append_labels(name: str, labels: Labels) -> str:
    """Return the scalar entry `name` with further subscripts."""
    base, *subscripts = split_labels(name)
    return format_subscripted_name(base, [*subscripts, *labels]) if labels else name


def copy_for_groups(
    part: ModelPart, grouping: Grouping, rules: StratificationRules, strata: Strata
) -> ModelPart:
    """Return `part` with a copy of its dynamics for each group. `strata` counts the new terms."""
    model, copier = part.model, _GroupCopier(part.model, grouping, rules)
    tables: dict[str, Any] = {table: {} for table in ENTRY_TABLES}
    locations, shapes = {}, dict(part.shapes)
    for table, entries in tables.items():
        for name, value in getattr(model, table).items():
            copies = copier.list_copies(name, table)
            strata.reserve_terms(len(copies) * (1 + _count_nodes(value)))
            for copy_name, group in copies.items():
                entries[copy_name] = value
                if table not in ("parameters", "lookups"):
                    entries[copy_name] = copier.copy_entry(value, group, table, name)
                locations[f"{table}.{copy_name}"] = locate_entry(model, table, name)
            base, *subscripts = split_labels(name)
            if table not in ("observations", "reporting") and (
                base in part.shapes or not subscripts
            ):
                axes = part.shapes[base].axes if subscripts else ()
                added = (grouping.axes[index] for index in copier.find_axes(name))
                shapes[base] = VariableShape(base, (*axes, *added))
    intervals = {
        copy_name: length
        for name, length in model.time.intervals.items()
        for copy_name in copier.list_copies(name, "observations")
    }
    groups: dict[str, tuple[str, ...]] = defaultdict(tuple)
    for title, stocks in model.diagram.items():
        for name in stocks:
            for copy_name, group in copier.list_copies(name, "stocks").items():
                groups[", ".join([title, *group.values()])] += (copy_name,)
    time = replace(model.time, intervals=intervals)
    model = replace(model, **tables, time=time, diagram=dict(groups), source_locations=locations)
    return ModelPart(model, part.strata, shapes)


def list_moved_stocks(model: StockFlowModel, rules: StratificationRules) -> list[str]:
    """Return the stocks of `model` that the flows between groups apply to."""
    excluded = {*rules.shared, *rules.unmoved}
    return [
        name
        for name in model.stocks
        if get_base_name(name) not in excluded and not name.startswith(HIDDEN_NAME_PREFIX)
    ]


def build_transfers(groups: StockFlowModel, stocks: list[str], strata: Strata) -> StockFlowModel:
    """Return the model `groups` with each flow copied for each of `stocks` of the other model.

    Each of its own stocks becomes a variable: the sum of `stocks` in that group.
    """
    for name in groups.updates:
        raise InputError(
            f"{groups.format_source_location('updates', name)}: the stock is a group of another "
            "model, so it cannot be updated. Use a flow."
        )
    strata.reserve_terms(
        len(stocks) * (len(groups.stocks) + sum(map(_count_nodes, groups.flows.values())))
    )
    variables = {
        group: _sum_names([_locate_in_group(stock, group) for stock in stocks])
        for group in groups.stocks
    }
    locations = {f"variables.{name}": locate_entry(groups, "stocks", name) for name in variables}
    flows: dict[str, Flow] = {}
    totals: dict[str, Expression] = {}
    for name, flow in groups.flows.items():
        copies = _copy_transfer(groups, name, flow, stocks)
        flows |= copies
        totals[name] = _sum_names(list(copies))
        locations |= {f"flows.{copy}": locate_entry(groups, "flows", name) for copy in copies}
    observations = {
        name: substitute_in_entry(value, lambda used: totals.get(used.name, used))
        for name, value in groups.observations.items()
    }
    return replace(
        groups,
        stocks={},
        variables={**variables, **groups.variables},
        flows=flows,
        observations=observations,
        diagram={},
        source_locations={**groups.source_locations, **locations},
    )


def _copy_transfer(
    groups: StockFlowModel, name: str, flow: Flow, stocks: list[str]
) -> dict[str, Flow]:
    """Return the copies of the flow `name` between groups. An inflow enters the first stock."""
    location = groups.format_source_location("flows", name)
    if flow.noise is not None or flow.also_to:
        raise InputError(f"{location}: a flow between groups cannot have noise or also_to.")
    for endpoint in {flow.source, flow.target} - {None, *groups.stocks}:
        raise InputError(f"{location}: '{endpoint}' is not a stock of {groups.source}.")
    base, *subscripts = split_labels(name)
    copies = {}
    for stock in stocks if flow.source else stocks[:1]:
        copy = map_endpoints(flow, partial(_locate_in_group, stock))
        if flow.source and copy.source and flow.hazard is None:
            # An amount is taken from the stocks in proportion to their sizes.
            kind = "arrivals" if flow.rate is None else "rate"
            values = {"stock": NameReference(copy.source), "total": NameReference(flow.source)}
            amount = fill_template(
                "where(total != 0, amount * stock / total, 0)",
                {**values, "amount": getattr(flow, kind) or 0.0},
            )
            copy = replace(copy, **{kind: amount})  # type: ignore[arg-type]
        copies[format_subscripted_name(base, [*split_labels(stock), *subscripts])] = copy
    return copies


def _locate_in_group(stock: str, group: str) -> str:
    """Return the name of the copy of `stock` in the group that the stock `group` stands for."""
    return append_labels(stock, split_labels(group))


type _Group = dict[int, str]
"""The labels of one copy, by index among the axes of the grouping."""


class _GroupCopier:
    """Decides which entries of `model` vary along which axes of `grouping`, and copies them."""

    def __init__(self, model: StockFlowModel, grouping: Grouping, rules: StratificationRules):
        self.model, self.grouping, self.rules = model, grouping, rules
        self.all_axes = tuple(range(len(grouping.axes)))
        self._varying = {name for name in model.stocks if not self._is_shared(name)}
        for name, flow in model.flows.items():
            if any(stock and self.find_axes(stock) for stock in (flow.source, flow.target)):
                self._varying.add(name)
        dependents, pending = defaultdict(list), list(self._varying)
        for name, value in model.variables.items():
            if isinstance(value, Expression) and not self._is_shared(name):
                used_names = list_referenced_names(value)
                for used in used_names:
                    dependents[used].append(name)
                if list_random_draws(value) or any(map(self.find_axes, used_names)):
                    pending.append(name)
        visited = set()
        while pending:
            if (name := pending.pop()) not in visited:
                visited.add(name)
                pending += dependents[name]
        self._varying |= visited

    def find_axes(self, name: str) -> tuple[int, ...]:
        """Return the indices of the axes along which `name` varies."""
        if name in self._varying:
            return self.all_axes
        if append_labels(name, self.grouping.labels[0]) in self.rules.input_names:
            return self.all_axes
        base, *subscripts = split_labels(name)
        added = self.rules.parent_axes.get(base, ())[len(subscripts) :]
        keys = map(canonicalise_identifier, self.grouping.axes)
        return tuple(index for index, key in enumerate(keys) if key in added)

    def list_copies(self, name: str, table: str | None = None) -> dict[str, _Group]:
        """Return the name and the labels of each copy of the entry `name`."""
        axes = self.find_axes(name)
        if table in ("observations", "reporting"):
            axes = () if self._is_shared(name) else self.all_axes
        groups = ({index: labels[index] for index in axes} for labels in self.grouping.labels)
        return {append_labels(name, tuple(group.values())): group for group in groups}

    def copy_entry(self, value: Any, group: _Group, table: str, name: str) -> Any:
        """Return the entry `value` for `group`. A name that varies within that is summed."""

        def list_matches(used: str) -> list[str]:
            """Return the copies of the name `used` that belong to `group`."""
            axes = self.find_axes(used)
            if group.keys() >= set(axes):
                return [append_labels(used, tuple(group[index] for index in axes))]
            return [
                copy
                for copy, labels in self.list_copies(used).items()
                if all(group.get(index, label) == label for index, label in labels.items())
            ]

        def find_endpoint(stock: str) -> str:
            """Return the one copy of `stock` that belongs to `group`."""
            if len(matches := list_matches(stock)) > 1:
                raise InputError(
                    f"{self.model.format_source_location(table, name)}: the flow is the same for "
                    f"all groups, and '{stock}' is not. Add that stock to `shared`."
                )
            return matches[0]

        value = substitute_in_entry(
            value, lambda used: used if used.subscripts else _sum_names(list_matches(used.name))
        )
        return map_endpoints(value, find_endpoint) if isinstance(value, Flow) else value

    def _is_shared(self, name: str) -> bool:
        """Return whether all groups have the one entry `name`."""
        return get_base_name(name) in self.rules.shared


def _sum_names(names: list[str]) -> Expression:
    """Return the expression that adds the values of `names`."""
    return combine_terms_pairwise("+", [NameReference(name) for name in names])


def _count_nodes(value: Any) -> int:
    """Return the number of nodes in the parsed formulas of an entry."""
    if isinstance(value, Flow):
        return sum(map(_count_nodes, vars(value).values()))
    return len(list_expression_nodes(value)) if isinstance(value, Expression) else 0
