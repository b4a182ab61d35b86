"""Lowering of Dirichlet priors in `[parameters]` to independent beta priors, by stick-breaking."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from polyfilter.codegen.expressions import (
    Expression,
    NameReference,
    NumberLiteral,
    format_subscripted_name,
)
from polyfilter.codegen.templates import fill_template
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.errors import InputError
from polyfilter.io.model_values import NUMBER_SCHEMA, parse_number
from polyfilter.io.strata import Strata
from polyfilter.io.strata_expansion import parse_subscripted_name
from polyfilter.io.toml_document import (
    BOOLEAN_SCHEMA,
    STRING_SCHEMA,
    TomlDocument,
    build_list_schema,
)
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import StockFlowModel

_PRIOR_PATTERN = re.compile(r"\s*dirichlet\s*\((.*)\)\s*", re.DOTALL | re.IGNORECASE)
_SCHEMAS = {
    "prior": STRING_SCHEMA,
    "value": build_list_schema(NUMBER_SCHEMA),
    "per_series": BOOLEAN_SCHEMA,
}
_SUM_TOLERANCE = 1e-6


def is_dirichlet_entry(raw_value: object) -> bool:
    """Return whether `raw_value` is a table whose `prior` is "dirichlet(...)"."""
    prior = raw_value.get("prior") if isinstance(raw_value, dict) else None
    return isinstance(prior, str) and bool(_PRIOR_PATTERN.fullmatch(prior))


def add_dirichlet_entries(
    document: TomlDocument, model: StockFlowModel, strata: Strata
) -> StockFlowModel:
    """Return `model` with the proportions of each Dirichlet entry of `document` as variables.

    The unknowns are the fractions that each takes of what the earlier ones leave.
    """
    parameters, variables = dict(model.parameters), dict(model.variables)
    locations = dict(model.source_locations)
    for key, raw_value in document.get_raw_value("parameters").items():
        if not is_dirichlet_entry(raw_value):
            continue
        entries = document.read_entries(("parameters", key), _SCHEMAS)
        with document.locate_errors("parameters", key):
            names = _list_proportion_names(key, strata)
            for name in (variables.keys() | parameters.keys()) & names.keys():
                raise InputError(f"'{name}' is defined twice. Keep one definition.")
            unknowns = _break_stick(len(names), entries)
        remainder: Expression = NumberLiteral(1.0)
        for (name, fraction_name), unknown in zip(names.items(), [*unknowns, None], strict=True):
            locations[f"variables.{name}"] = document.format_source_location("parameters", key)
            variables[name] = remainder
            if unknown:
                parameters[fraction_name] = unknown
                values = {"remainder": remainder, "fraction": NameReference(fraction_name)}
                variables[name] = fill_template("remainder * fraction", values)
                variables[f"{HIDDEN_NAME_PREFIX}after {fraction_name}"] = fill_template(
                    "remainder * (1 - fraction)", values
                )
                remainder = NameReference(f"{HIDDEN_NAME_PREFIX}after {fraction_name}")
    return replace(model, parameters=parameters, variables=variables, source_locations=locations)


def _list_proportion_names(key: str, strata: Strata) -> dict[str, str]:
    """Return the name of the unknown of each proportion in a key such as "a, b" or "x[age]"."""
    reference = parse_subscripted_name(key)
    if reference.subscripts:
        elements = [labels for labels, _ in strata.list_elements(reference.subscripts)]
        return {
            format_subscripted_name(reference.name, labels): " ".join(
                [reference.name, *labels, "fraction"]
            )
            for labels in elements
        }
    names = [name.strip() for name in key.split(",")]
    if not all(names) or len(set(names)) < len(names):
        raise InputError('give distinct names, as in "a, b, c", or a stratum, as in "share[age]".')
    return {name: f"{name} fraction" for name in names}


def _break_stick(count: int, entries: Mapping[str, Any]) -> list[Unknown]:
    """Return the `count - 1` independent fractions of the Dirichlet unknown in `entries`."""
    arguments = _PRIOR_PATTERN.sub(r"\1", entries["prior"]).split(",")
    concentrations = [parse_number(argument.strip()) for argument in arguments]
    concentrations *= count if len(concentrations) == 1 else 1
    if count < 2:
        raise InputError('a Dirichlet prior needs several names, as in "a, b, c" or "share[age]".')
    if len(concentrations) != count or min(concentrations) <= 0:
        raise InputError(
            f"dirichlet needs one concentration above 0, or one for each of the {count} "
            f"proportions; got {entries['prior']:.60}."
        )
    values = entries.get("value")
    if values is not None and not (
        len(values) == count and min(values) > 0 and abs(sum(values) - 1) <= _SUM_TOLERANCE
    ):
        raise InputError(
            f"value must be {count} numbers above 0 that sum to 1; got {list(values)}."
        )
    return [
        Unknown(
            Prior("beta", (concentrations[index], sum(concentrations[index + 1 :]))),
            values and values[index] / sum(values[index:]),
            entries.get("per_series", False),
        )
        for index in range(count - 1)
    ]
