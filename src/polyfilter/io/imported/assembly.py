"""Assembly of one stock-and-flow model from an imported file and the entries of a model file."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from polyfilter.codegen.expressions import Expression, NameReference, substitute_names
from polyfilter.codegen.templates import fill_template
from polyfilter.errors import InputError
from polyfilter.io.imported.conveyors import expand_conveyors
from polyfilter.io.imported.definition_expansion import expand_definitions
from polyfilter.io.imported.delay_stability import list_stability_warnings
from polyfilter.io.imported.equation_transforms import apply_initial_forms, apply_runge_kutta
from polyfilter.io.imported.error_locations import locate_errors
from polyfilter.io.imported.flow_extraction import convert_formula, extract_flows
from polyfilter.io.imported.input_interpolation import apply_interpolation
from polyfilter.io.imported.intermediate_model import IntermediateModel, get_visible_name
from polyfilter.io.imported.non_negativity import limit_non_negative_stocks
from polyfilter.io.imported.simulation_clock import resolve_clock
from polyfilter.io.imported.source_model import SourceModel
from polyfilter.io.strata import VariableShape
from polyfilter.stockflow.equations import FLOW_KINDS
from polyfilter.stockflow.model import Flow, StockFlowModel

_TABLES = ("parameters", "stocks", "variables", "flows", "updates", "lookups")


def assemble_model(
    source: SourceModel, shapes: Mapping[str, VariableShape], overlay: StockFlowModel
) -> StockFlowModel:
    """Translate a parsed Vensim or XMILE file to a `StockFlowModel`, overridden by `overlay`.

    `overlay` holds the model file's entries, under scalar names in the source's spelling. Warnings
    are appended to `source.warnings`.
    """
    input_names = overlay.input_names
    tables = (overlay.parameters, overlay.variables, overlay.lookups, overlay.stocks, input_names)
    model = expand_definitions(
        source, shapes, {name for table in tables for name in table}, input_names
    )
    _merge_overlay(model, overlay)
    for name, interpolation in model.input_interpolations.items():
        with locate_errors(model.locations[name], name):
            overlay = apply_interpolation(overlay, name, interpolation)
    for name in list(model.non_negative_flows):
        model.clip_flow(name)
    clock = resolve_clock(model, source, shapes, overlay.time.step)
    assert model.run_times is not None
    _expand_conveyors(model, source, overlay)
    model.build_deferred_variables()
    source.warnings += list_stability_warnings(model)
    flows = _build_flows(model, source, overlay)
    apply_initial_forms(model)
    stocks = {**overlay.stocks, **model.stocks}
    assembled = replace(
        overlay,
        parameters=model.parameters,
        stocks={
            name: stocks[name] for name in (*model.locations, *overlay.stocks) if name in stocks
        },
        variables=model.variables,
        flows=flows,
        updates={**model.updates, **overlay.updates},
        lookups={**model.lookups, **overlay.lookups},
        time=replace(overlay.time, step=model.run_times.step),
        clock=replace(clock, whole_steps=model.requires_whole_steps),
    )
    locations = {
        f"{table}.{name}": model.locations[name]
        for table in _TABLES
        for name in getattr(assembled, table)
        if name in model.locations
    }
    return replace(assembled, source_locations=locations | dict(overlay.source_locations))


def _merge_overlay(model: IntermediateModel, overlay: StockFlowModel) -> None:
    """Add the parameters, variables, lookups and initial values of `overlay` to `model`."""
    for table in ("parameters", "variables", "lookups"):
        for name in getattr(overlay, table).keys() & model.stocks.keys():
            raise InputError(
                f"{overlay.format_source_location(table, name)}: this is a stock. Give its initial "
                "value under [stocks]."
            )
    model.parameters |= overlay.parameters
    model.variables |= {name: convert_formula(value) for name, value in overlay.variables.items()}
    for name, points in overlay.lookups.items():
        if points and all(len(point) == 2 for point in points):
            model.lookups[name] = tuple((x, y) for x, y in points)
    for name, initial in overlay.stocks.items():
        # An unknown initial value has no expression, so no structure can depend on it.
        model.stocks.pop(name, None)
        if isinstance(initial, float | Expression):
            model.stocks[name] = convert_formula(initial)


def _expand_conveyors(
    model: IntermediateModel, source: SourceModel, overlay: StockFlowModel
) -> None:
    """Replace the XMILE conveyors of `model` with shift registers of hidden stocks.

    Raises `InputError` if the method is not Euler or `overlay` changes a conveyor's flows, because
    the registers must receive exactly the flows that their stocks integrate.
    """
    for name in model.conveyors if source.integration_method != "euler" else ():
        raise InputError(
            f"{model.locations[name]}, '{get_visible_name(name)}': a <conveyor> is not supported "
            f"with {source.integration_method.upper()} integration. Use Euler."
        )
    conveyor_names = set(model.conveyors)
    flow_names = expand_conveyors(model)
    for name, flow in overlay.flows.items():
        if name in flow_names or conveyor_names & {flow.source, flow.target, *flow.also_to}:
            raise InputError(
                f"{overlay.format_source_location('flows', name)}: a flow into or out of a "
                "conveyor cannot be changed or added here. Change it in the imported file."
            )


def _build_flows(
    model: IntermediateModel, source: SourceModel, overlay: StockFlowModel
) -> dict[str, Flow]:
    """Return the flows, with non-negativity and the file's integration method applied."""
    integer_flows = [
        name for name, flow in overlay.flows.items() if flow.whole or flow.hazard is not None
    ]
    limit_non_negative_stocks(model, source.dialect == "stella", integer_flows)
    flows = _clip_settings(model, extract_flows(model, overlay))
    if source.integration_method == "euler":
        return flows
    if not overlay.flows:
        return apply_runge_kutta(model, flows, source.integration_method)
    source.warnings.append(
        f"{source.path}: the flows under [flows] take Euler steps, so all do, and not "
        f"{source.integration_method.upper()} as the file says."
    )
    return flows


def _clip_settings(model: IntermediateModel, flows: dict[str, Flow]) -> dict[str, Flow]:
    """Replace each reference x to `model.clipped_settings` by max(x, 0) in all equations.

    `model` is changed in place, and `flows` is returned with the same substitution.
    """

    def clip_reference(reference: NameReference) -> Expression:
        """Return max(`reference`, 0) if it is in `model.clipped_settings`, or else `reference`."""
        is_clipped = reference.name in model.clipped_settings
        return fill_template("max(x, 0)", {"x": reference}) if is_clipped else reference

    for table in (model.variables, model.stocks, model.updates, model.initial_forms):
        for name, expression in table.items():
            table[name] = substitute_names(expression, clip_reference)

    def clip_formulas(flow: Flow) -> Flow:
        """Return `flow` with each reference x to `model.clipped_settings` replaced by max(x, 0)."""
        formulas: dict[str, Any] = {
            kind: substitute_names(formula, clip_reference)
            for kind in FLOW_KINDS
            if isinstance(formula := getattr(flow, kind), Expression)
        }
        return replace(flow, **formulas)

    return {name: clip_formulas(flow) for name, flow in flows.items()}
