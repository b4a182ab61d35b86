"""A model as a part of another, and the renaming of its entries."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from polyfilter.codegen.expressions import NameReference, format_subscripted_name
from polyfilter.io.strata import Labels, VariableShape
from polyfilter.io.strata_expansion import parse_subscripted_name
from polyfilter.stockflow.formula_mapping import substitute_in_model
from polyfilter.stockflow.model import Flow, StockFlowModel

NAMESPACE_TABLES = ("parameters", "stocks", "variables", "flows", "lookups")
ENTRY_TABLES = (*NAMESPACE_TABLES, "updates", "observations", "reporting")


@dataclass(frozen=True)
class ModelPart:
    """A `model` with scalar names, which may use names that it does not define.

    `strata` has the labels of each stratum, and `shapes` the axes of each name that has them.
    """

    model: StockFlowModel
    strata: Mapping[str, Labels] = field(default_factory=dict)
    shapes: Mapping[str, VariableShape] = field(default_factory=dict)


def get_base_name(name: str) -> str:
    """Return `name` without its subscripts."""
    return parse_subscripted_name(name).name


def list_base_names(model: StockFlowModel) -> list[str]:
    """Return the distinct names that the tables of `model` define, without their subscripts."""
    names = (name for table in ENTRY_TABLES for name in getattr(model, table))
    return list(dict.fromkeys(map(get_base_name, names)))


def map_endpoints(flow: Flow, rename: Callable[[str], str]) -> Flow:
    """Return `flow` with `rename` applied to each stock that it changes."""
    return replace(
        flow,
        source=flow.source and rename(flow.source),
        target=flow.target and rename(flow.target),
        also_to=tuple(map(rename, flow.also_to)),
    )


def rename_part(part: ModelPart, new_names: Mapping[str, str]) -> ModelPart:
    """Return `part` with parsed formulas, and with the base names in `new_names` replaced."""

    def rename(name: str) -> str:
        """Return the new name of a scalar entry, with any subscripts kept."""
        reference = parse_subscripted_name(name)
        if reference.name not in new_names:
            return name
        return format_subscripted_name(new_names[reference.name], reference.subscripts)

    model = substitute_in_model(
        part.model, lambda used: NameReference(rename(used.name), used.subscripts)
    )
    model = replace(
        model, flows={name: map_endpoints(flow, rename) for name, flow in model.flows.items()}
    )
    tables: dict[str, Any] = {
        table: {rename(name): value for name, value in getattr(model, table).items()}
        for table in (*ENTRY_TABLES, "interpolation")
    }
    locations = {
        f"{table}.{rename(name)}": locate_entry(model, table, name)
        for table in ENTRY_TABLES
        for name in getattr(model, table)
    }
    inputs = model.inputs and replace(
        model.inputs, columns=tuple(map(rename, model.inputs.columns))
    )
    intervals = {rename(name): length for name, length in model.time.intervals.items()}
    model = replace(
        model,
        **tables,
        inputs=inputs,
        data_inputs=tuple(map(rename, model.data_inputs)),
        time=replace(model.time, intervals=intervals),
        source_locations=locations,
        diagram={name: tuple(map(rename, stocks)) for name, stocks in model.diagram.items()},
    )
    shapes = {
        rename(name): shape._replace(name=rename(name)) for name, shape in part.shapes.items()
    }
    return ModelPart(model, part.strata, shapes)


def remove_names(part: ModelPart, base_names: Collection[str]) -> ModelPart:
    """Return `part` without its definitions of `base_names`, which it may still use."""
    tables: dict[str, Any] = {
        table: {
            name: value
            for name, value in getattr(part.model, table).items()
            if get_base_name(name) not in base_names
        }
        for table in ENTRY_TABLES
    }
    shapes = {name: shape for name, shape in part.shapes.items() if name not in base_names}
    return ModelPart(replace(part.model, **tables), part.strata, shapes)


def locate_entry(model: StockFlowModel, table: str, name: str) -> str:
    """Return the file, and any line, that defines the entry `name` of `table`."""
    return model.source_locations.get(f"{table}.{name}", model.source)
