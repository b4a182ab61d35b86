"""Substitution of the names in every formula of a model."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import Expression, NameReference, substitute_names
from polyfilter.errors import InputError
from polyfilter.stockflow.equations import FLOW_KINDS
from polyfilter.stockflow.model import Flow, Reporting, StockFlowModel
from polyfilter.stockflow.reporting import FORMULA_KEYS

FORMULA_TABLES = ("stocks", "variables", "flows", "updates", "observations", "reporting")

type NameResolver = Callable[[NameReference], Expression]


def substitute_in_model(model: StockFlowModel, resolve_name: NameResolver) -> StockFlowModel:
    """Return `model` with each name in a formula replaced by `resolve_name(reference)`."""
    tables: dict[str, Any] = {table: {} for table in FORMULA_TABLES}
    for table, entries in tables.items():
        for name, value in getattr(model, table).items():
            try:
                entries[name] = substitute_in_entry(value, resolve_name)
            except InputError as error:
                raise InputError(f"{model.format_source_location(table, name)}: {error}") from None
    return replace(model, **tables)


def substitute_in_entry(value: Any, resolve_name: NameResolver) -> Any:
    """Return an entry of one of the `FORMULA_TABLES`, with its formulas parsed and substituted."""
    if isinstance(value, Flow | Reporting):
        keys = (*FLOW_KINDS, "noise") if isinstance(value, Flow) else FORMULA_KEYS
        formulas = {key: substitute_in_entry(getattr(value, key), resolve_name) for key in keys}
        return replace(value, **formulas)
    if isinstance(value, list | tuple):
        return [substitute_in_entry(item, resolve_name) for item in value]
    if isinstance(value, str):
        value = parse_expression(value)
    return substitute_names(value, resolve_name) if isinstance(value, Expression) else value
