"""Lowering of flows with `stages` to chains of hidden stocks (the linear chain trick)."""

from dataclasses import replace
from itertools import pairwise
from numbers import Integral

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    RandomDraw,
    combine_terms_pairwise,
    substitute_names,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError
from polyfilter.stockflow.model import StockFlowModel
from polyfilter.stockflow.parsed_tables import ParsedFlow, ParsedTables

MAX_STAGE_COUNT = 100


def expand_stages(model: StockFlowModel, tables: ParsedTables) -> None:
    """Replace each stock with staged outflows by a stock per stage, and a variable for the sum.

    The initial value and all inflows enter the first stage. The flows with `stages` leave the last,
    and the other hazards of the stock act on every stage.
    """
    for stock, stage_count in _find_stage_counts(model).items():
        stages = [
            f"{HIDDEN_NAME_PREFIX}{stock} in stage {number + 1}" for number in range(stage_count)
        ]
        tables.stocks[stages[0]] = tables.stocks.pop(stock)
        tables.stocks.update(dict.fromkeys(stages[1:], NumberLiteral(0.0)))
        tables.variables[stock] = _sum_names(stages)
        _redirect_inflows(tables, stock, stages[0])
        exit_hazards: list[Expression] = []
        for name in [name for name, flow in tables.flows.items() if flow.source == stock]:
            flow = tables.flows[name]
            if model.flows[name].stages == 1:
                _split_flow(tables, name, stages)
                continue
            values = {"stages": stage_count, "hazard": flow.rate_expression}
            hazard = fill_template("stages * hazard", values)
            exit_hazards.append(tables.define_variable(f"stage hazard of {name}", hazard))
            tables.flows[name] = replace(flow, source=stages[-1], rate_expression=exit_hazards[-1])
        total_hazard = combine_terms_pairwise("+", exit_hazards)
        for source, target in pairwise(stages):
            flow = ParsedFlow(source, target, "hazard", total_hazard, None)
            tables.flows[f"{source}, to the next"] = flow


def _find_stage_counts(model: StockFlowModel) -> dict[str, int]:
    """Validate each flow's `stages`, and return the counts above 1 by source stock."""
    counts: dict[str, int] = {}
    for name, flow in model.flows.items():
        location, count = model.format_source_location("flows", name), flow.stages
        if not (isinstance(count, Integral) and 1 <= count <= MAX_STAGE_COUNT):
            raise InputError(
                f"{location}: stages must be an integer from 1 to {MAX_STAGE_COUNT}; got {count!r}."
            )
        if count == 1:
            continue
        if flow.hazard is None or flow.source is None:
            raise InputError(f"{location}: stages is valid only with a hazard. Give the flow one.")
        if counts.setdefault(flow.source, count) != count:
            raise InputError(
                f"{location}: stages is {count}, and another flow from '{flow.source}' has "
                f"{counts[flow.source]}. Give them the same number, or use separate stocks."
            )
        if flow.source in model.updates:
            raise InputError(
                f"{location}: '{flow.source}' has an entry in [updates], which cannot be divided "
                "among stages. Remove that entry, or stages."
            )
    for name, flow in model.flows.items():
        if flow.source in counts and flow.hazard is None:
            raise InputError(
                f"{model.format_source_location('flows', name)}: '{flow.source}' has stages, so "
                "every flow from it must be a hazard. Divide its rate by the stock."
            )
    return counts


def _redirect_inflows(tables: ParsedTables, stock: str, first_stage: str) -> None:
    """Make every flow that adds to `stock` add to `first_stage` instead."""
    for name, flow in tables.flows.items():
        tables.flows[name] = replace(
            flow,
            target=first_stage if flow.target == stock else flow.target,
            also_to=tuple(first_stage if other == stock else other for other in flow.also_to),
        )


def _split_flow(tables: ParsedTables, name: str, stages: list[str]) -> None:
    """Replace the flow `name` by one from each of `stages`, and a variable for their total."""
    flow = tables.flows.pop(name)
    hazard = tables.define_variable(f"hazard of {name}", flow.rate_expression)
    parts = {
        f"{HIDDEN_NAME_PREFIX}{name} from stage {number}": replace(
            flow, source=stage, rate_expression=hazard
        )
        for number, stage in enumerate(stages, 1)
    }
    tables.flows.update(parts)
    tables.variables[name] = total = _sum_names(list(parts))
    # An observation must name its flows directly, to get totals over its own reporting interval.
    for column, draw in tables.observations.items():
        rewritten = substitute_names(draw, lambda used: total if used.name == name else used)
        assert isinstance(rewritten, RandomDraw)
        tables.observations[column] = rewritten


def _sum_names(names: list[str]) -> Expression:
    """Return the expression that adds the values of `names`."""
    return combine_terms_pairwise("+", [NameReference(name) for name in names])
