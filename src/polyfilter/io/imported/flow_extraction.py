"""Conversion of net flows into the `Flow`s of a stock-and-flow model."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from polyfilter.codegen.expressions import (
    Expression,
    FunctionCall,
    NameReference,
    NumberLiteral,
    combine_terms_pairwise,
    substitute_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError, format_suggestion
from polyfilter.io.imported.error_locations import locate_errors
from polyfilter.io.imported.intermediate_model import IntermediateModel, iterate_signed_terms
from polyfilter.stockflow.equations import FLOW_KINDS
from polyfilter.stockflow.model import Flow, Formula, StockFlowModel


def convert_formula(formula: Formula) -> Expression:
    """Return a parsed expression unchanged, or a number as a `NumberLiteral`."""
    assert not isinstance(formula, str)
    return formula if isinstance(formula, Expression) else NumberLiteral(float(formula))


def extract_flows(model: IntermediateModel, overlay: StockFlowModel) -> dict[str, Flow]:
    """Split each stock's net rate of change into `Flow` objects, with `overlay` applied.

    If the overlay has observations or flows, each named term becomes a flow with a total, and its
    rate is renamed to "NAME rate". Otherwise the terms stay variables, and all flows are hidden.
    """
    ends = _find_flow_ends(model, overlay) if overlay.observations or overlay.flows else {}
    rates = {name: NameReference(f"{name} rate") for name in ends}
    _rename_rates(model, rates, overlay)
    flows = {}
    for name, (sources, targets) in ends.items():
        source, target = (stocks[0] if stocks else None for stocks in (sources, targets))
        flows[name] = Flow(source, target, rate=rates[name], also_to=tuple(targets[1:]))
        if name in overlay.flows:
            with locate_errors(overlay.format_source_location("flows", name)):
                if len(sources) > 1:
                    raise InputError(
                        f"it drains both {sources[0]} and {sources[1]}, so it cannot be changed "
                        "here. Split it in the imported file."
                    )
                flows[name] = _override_flow(flows[name], overlay.flows[name], rates[name], model)
        for other_source in sources[1:]:
            flows[model.create_hidden_name(name)] = Flow(other_source, rate=rates[name])
    extracted_rates = set(rates.values())
    for stock, net_flow in model.net_flows.items():
        remaining_terms = [
            term if is_inflow else FunctionCall("negative", (term,))
            for is_inflow, term in iterate_signed_terms(net_flow)
            if not (isinstance(term, NameReference) and term in extracted_rates)
        ]
        if remaining_terms:
            rate = combine_terms_pairwise("+", remaining_terms)
            flows[model.create_hidden_name(stock)] = Flow(target=stock, rate=rate)
    for name, flow in overlay.flows.items():
        if name not in ends:
            if name in model.locations or (flow.source is None and flow.target is None):
                choices = [choice for choice in flows if not choice.startswith(HIDDEN_NAME_PREFIX)]
                raise InputError(
                    f"{overlay.format_source_location('flows', name)}: the imported model has no "
                    f"flow '{name}'. {format_suggestion(name, choices)}"
                )
            flows[name] = flow
    return flows


def _find_flow_ends(
    model: IntermediateModel, overlay: StockFlowModel
) -> dict[str, tuple[list[str], list[str]]]:
    """Return the source stocks and target stocks of each name that is a flow."""
    ends: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for stock, net_flow in model.net_flows.items():
        for is_inflow, term in iterate_signed_terms(net_flow):
            if isinstance(term, NameReference):
                ends[term.name][is_inflow].append(stock)

    def is_flow(name: str, stocks: list[str]) -> bool:
        """Return whether `name` is a defined, visible flow that occurs once in each of `stocks`."""
        # A constant is a flow only if the file or the overlay declares it as one.
        is_declared = name in model.declared_flows or name in overlay.flows
        is_defined = name in model.variables or (is_declared and name in model.parameters)
        has_visible_end = not all(stock.startswith(HIDDEN_NAME_PREFIX) for stock in stocks)
        is_visible = has_visible_end and not name.startswith(HIDDEN_NAME_PREFIX)
        return is_defined and is_visible and len(set(stocks)) == len(stocks)

    return {name: pair for name, pair in ends.items() if is_flow(name, [*pair[0], *pair[1]])}


def _rename_rates(
    model: IntermediateModel, rates: Mapping[str, NameReference], overlay: StockFlowModel
) -> None:
    """Rename each flow's variable to its name in `rates`, and update the imported references."""
    for name, rate in rates.items():
        if any(
            rate.name in table for table in (model.locations, model.variables, model.parameters)
        ):
            raise InputError(
                f"{model.locations[name]}: the rate of '{name}' needs the name '{rate.name}', "
                "which is in use. Rename that variable."
            )
    for table in (
        model.variables,
        model.stocks,
        model.net_flows,
        model.updates,
        model.initial_forms,
    ):
        for name, expression in table.items():
            if name not in overlay.variables and not (
                table is model.stocks and name in overlay.stocks
            ):
                table[name] = substitute_names(expression, lambda used: rates.get(used.name, used))
    for name, rate in rates.items():
        model.locations[rate.name] = model.locations.get(name, overlay.source)
        if name in model.parameters:
            model.rename_parameter(name, rate.name)
        for table in (model.variables, model.initial_forms):
            if name in table:
                table[rate.name] = table.pop(name)


def _override_flow(
    imported: Flow, override: Flow, rate: NameReference, model: IntermediateModel
) -> Flow:
    """Return the `imported` flow as a model file's entry changes it, and update its `rate`."""
    flow = replace(
        override,
        source=override.source or imported.source,
        target=override.target or imported.target,
        also_to=override.also_to or imported.also_to,
        whole=False,
    )
    for kind in FLOW_KINDS:
        if (formula := getattr(override, kind)) is not None:
            if override.whole:
                raise InputError(f"it has both whole and {kind}. Keep one.")
            scale = (
                NameReference(flow.source)
                if kind == "hazard" and flow.source
                else NumberLiteral(1.0)
            )
            model.parameters.pop(rate.name, None)
            model.variables[rate.name] = FunctionCall("*", (convert_formula(formula), scale))
            return replace(flow, rate=rate) if kind == "rate" else flow
    if not override.whole:
        return replace(flow, rate=rate)
    if flow.source is None:
        return replace(flow, arrivals=rate)
    values = {"level": NameReference(flow.source), "rate": rate}
    return replace(flow, hazard=fill_template("where(level, rate / level, 0)", values))
