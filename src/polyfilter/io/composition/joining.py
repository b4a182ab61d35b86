"""The union of models, which are joined on the names that they have in common."""

from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import reduce
from typing import Any

import numpy as np

from polyfilter.dataset import Dataset, TableSettings, TimeSeries, TimeSettings
from polyfilter.digests.canonical import has_default_value
from polyfilter.errors import InputError
from polyfilter.io.composition.parts import (
    ENTRY_TABLES,
    NAMESPACE_TABLES,
    get_base_name,
    locate_entry,
)
from polyfilter.stockflow.model import StockFlowModel


def join_models(models: Sequence[StockFlowModel], parent: StockFlowModel) -> StockFlowModel:
    """Return the union of `models`, whose entries of one name must be equal.

    A conflict is no error for a name or a setting that `parent`, which includes them, gives too.
    """
    tables: dict[str, Any] = {table: {} for table in ENTRY_TABLES}
    owners: dict[tuple[str, str], tuple[str, str]] = {}
    overridden = {
        (_get_namespace(table), get_base_name(name))
        for table in ENTRY_TABLES
        for name in getattr(parent, table)
    }
    for model in models:
        for table, entries in tables.items():
            for name, value in getattr(model, table).items():
                namespace, location = _get_namespace(table), locate_entry(model, table, name)
                first_table, first_location = owners.setdefault(
                    (namespace, name), (table, location)
                )
                if first_table == table and entries.setdefault(name, value) == value:
                    continue
                if (namespace, get_base_name(name)) not in overridden:
                    raise InputError(
                        f"{location}, [{table}] {name}: it differs from the entry of that name at "
                        f"{first_location}, [{first_table}]. In {parent.source}, define it again, "
                        "or give one component `external`, `rename` or `prefix`."
                    )
    clocks = [model.clock for model in (parent, *models) if model.clock]
    return replace(
        parent,
        **tables,
        time=_join_settings("time", models, parent),
        data=_join_settings("data", models, parent),
        clock=_join_clocks(clocks, parent) if clocks else None,
        inputs=reduce(_join_inputs, [model.inputs for model in (parent, *models)]),
        data_inputs=tuple(dict.fromkeys(n for m in (*models, parent) for n in m.data_inputs)),
        interpolation=_merge_mappings([model.interpolation for model in (*models, parent)]),
        diagram=_join_groups(models),
        source_locations={f"{table}.{name}": at for (_, name), (table, at) in owners.items()},
    )


def override_entries(base: StockFlowModel, parent: StockFlowModel) -> StockFlowModel:
    """Return `base` with the entries of `parent`, which replace any of the same name."""
    defined = {name for table in NAMESPACE_TABLES for name in getattr(parent, table)}
    defined |= set(parent.input_names) - parent.observations.keys()
    tables: dict[str, Any] = {}
    for table in ENTRY_TABLES:
        entries, overrides = dict(getattr(base, table)), getattr(parent, table)
        for name in list(entries):
            if table in NAMESPACE_TABLES:
                is_replaced = name in defined
            else:
                # An observed total replaces the columns of its groups.
                is_replaced = table != "updates" and get_base_name(name) in parent.observations
                is_replaced &= name not in parent.observations
            if is_replaced and name not in overrides:
                del entries[name]
        tables[table] = entries | dict(overrides)
    locations = {**base.source_locations, **parent.source_locations}
    intervals = {
        name: length
        for name, length in base.time.intervals.items()
        if name in tables["observations"] or name in parent.time.intervals
    }
    groups = {
        name: tuple(stock for stock in stocks if stock in tables["stocks"])
        for name, stocks in base.diagram.items()
    }
    return replace(
        base,
        **tables,
        time=replace(base.time, intervals=intervals),
        diagram=parent.diagram or {name: stocks for name, stocks in groups.items() if stocks},
        source_locations=locations,
    )


def _get_namespace(table: str) -> str:
    """Return the key that is equal for the tables in which a name must be unique."""
    return "" if table in NAMESPACE_TABLES else table


def _merge_mappings(mappings: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the entries of all `mappings`. A later one takes precedence."""
    return {name: value for mapping in mappings for name, value in mapping.items()}


def _join_groups(models: Sequence[StockFlowModel]) -> dict[str, tuple[str, ...]]:
    """Return the diagram groups of `models`, with each stock in the first that has it."""
    groups: dict[str, tuple[str, ...]] = {}
    grouped: set[str] = set()
    for model in models:
        for name, stocks in model.diagram.items():
            new_stocks = [
                stock for stock in stocks if stock in model.stocks and stock not in grouped
            ]
            groups[name] = (*groups.get(name, ()), *new_stocks)
            grouped.update(new_stocks)
    return groups


def _join_settings(table: str, models: Sequence[StockFlowModel], parent: StockFlowModel) -> Any:
    """Return the `[time]` or `[data]` of `parent`, with what only `models` give.

    Of their steps the shortest is taken, and their other settings must agree.
    """
    settings: TimeSettings | TableSettings = getattr(parent, table)
    changes: dict[str, Any] = {}
    for field in fields(settings):
        given = [model for model in models if not has_default_value(getattr(model, table), field)]
        values = [getattr(getattr(model, table), field.name) for model in given]
        if values and isinstance(values[0], Mapping):
            changes[field.name] = _merge_mappings([*values, getattr(settings, field.name)])
        elif values and has_default_value(settings, field):
            changes[field.name] = min(values) if field.name == "step" else values[0]
            if field.name != "step" and (others := [v for v in values if v != values[0]]):
                raise InputError(
                    f"{parent.source}: its components give {field.name} under [{table}] as both "
                    f"{values[0]} and {others[0]}. Give it in this file."
                )
    return replace(settings, **changes)


def _join_clocks(clocks: Sequence[Any], parent: StockFlowModel) -> Any:
    """Return the first of the imported `clocks`, after checking that they count the same time."""
    if len({(clock.start, clock.unit) for clock in clocks}) > 1 and not parent.clock:
        raise InputError(
            f"{parent.source}: its imported components differ in their initial time or their unit "
            "of time. Make them agree."
        )
    return replace(clocks[0], whole_steps=any(clock.whole_steps for clock in clocks))


def _join_inputs(first: Dataset | None, second: Dataset | None) -> Dataset | None:
    """Return one table with the inputs of `first`, and those of `second` that it lacks."""
    if first is None or second is None:
        return first or second
    new_columns = [index for index, name in enumerate(second.columns) if name not in first.columns]
    if not new_columns:
        return first
    layouts = [
        (table.origin is None, [series.label for series in table.series], table.numbering)
        for table in (first, second)
    ]
    if layouts[0] != layouts[1]:
        raise InputError(
            f"{second.source}: these inputs have other series or another kind of time than "
            f"{first.source}. Put all the inputs in one file."
        )
    joined = []
    for left, right in zip(first.series, second.series, strict=True):
        right_times = first.convert_times(right.times, second)
        times = np.union1d(left.times, right_times)
        width = len(first.columns)
        values = np.full((len(times), width + len(new_columns)), np.nan)
        values[np.searchsorted(times, left.times), :width] = left.values
        values[np.searchsorted(times, right_times), width:] = right.values[:, new_columns]
        joined.append(TimeSeries(left.label, times, values, np.zeros(len(times), np.int64)))
    return replace(
        first,
        source=f"{first.source} or {second.source}",
        columns=(*first.columns, *(second.columns[index] for index in new_columns)),
        series=tuple(joined),
    )
