"""Reading of named scenarios, from a TOML file or from a dictionary with the same structure."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import Expression, NumberLiteral
from polyfilter.errors import InputError
from polyfilter.io.files import FilePath
from polyfilter.io.model_values import parse_number, parse_time
from polyfilter.io.toml_document import (
    TomlDocument,
    build_converter_schema,
    build_table_schema,
    read_toml_document,
)
from polyfilter.stockflow.scenarios.interventions import Intervention
from polyfilter.stockflow.scenarios.simulation import BASELINE_NAME

MAX_SCENARIO_COUNT, MAX_INTERVENTION_COUNT = 50, 500

type ScenarioSource = FilePath | Mapping[str, Any]


def _parse_change(raw_value: Any) -> Expression:
    """Return the formula in a string, or a number as an expression."""
    if isinstance(raw_value, str):
        return parse_expression(raw_value)
    # NumPy's integers are not instances of `int`.
    return NumberLiteral(parse_number(getattr(raw_value, "item", lambda: raw_value)()))


_SCHEMAS = {
    "start": build_converter_schema(parse_time),
    "end": build_converter_schema(parse_time),
    "set": build_table_schema(build_converter_schema(_parse_change)),
}


def read_scenarios(source: ScenarioSource) -> dict[str, list[Intervention]]:
    """Return the interventions of each scenario. Its entry is one table, or a list of them."""
    if isinstance(source, Mapping):
        document = TomlDocument(Path("scenarios"), source, {})
    elif isinstance(source, str | PathLike):
        document = read_toml_document(Path(source))
    else:
        raise InputError(f"plan must be a path or a dictionary; got {type(source).__name__}.")
    if not 0 < len(document.content) <= MAX_SCENARIO_COUNT:
        raise InputError(
            f"{document.path}: there must be 1 to {MAX_SCENARIO_COUNT} scenarios; got "
            f'{len(document.content):,}. Write one as [name] with set = {{ Beta = "0.5 * Beta" }}.'
        )
    entries_by_name = {
        name: list(value) if isinstance(value, list | tuple) and value else [value]
        for name, value in document.content.items()
    }
    if (count := sum(map(len, entries_by_name.values()))) > MAX_INTERVENTION_COUNT:
        raise InputError(
            f"{document.path}: there are {count:,} interventions, and the limit is "
            f"{MAX_INTERVENTION_COUNT}. Describe a schedule with one formula of t."
        )
    for name in entries_by_name:
        if not isinstance(name, str) or name == BASELINE_NAME:
            raise InputError(
                f"{document.format_source_location(name)}: {name!r} is not a valid name for a "
                f"scenario. Use text other than '{BASELINE_NAME}', which is the model as it is."
            )
    return {
        name: [
            _read_intervention(
                document, f"{name} ({number})" if len(entries) > 1 else name, name, entry
            )
            for number, entry in enumerate(entries, 1)
        ]
        for name, entries in entries_by_name.items()
    }


def _read_intervention(
    document: TomlDocument, title: str, name: str, entry: object
) -> Intervention:
    """Return the intervention `entry` of the scenario `name`, which messages call `title`."""
    line_numbers = {
        (title, *keys[1:]): line_number
        for keys, line_number in document.line_numbers.items()
        if keys[:1] == (name,) and (title == name or len(keys) == 1)
    }
    document = replace(document, content={title: entry}, line_numbers=line_numbers)
    entries = document.read_entries((title,), _SCHEMAS, required=["set"])
    if not entries["set"]:
        raise document.build_error((title, "set"), "it is empty. Give at least one name = value.")
    location = f"{document.format_source_location(title)}, scenario '{title}'"
    return Intervention(entries["set"], entries.get("start"), entries.get("end"), location)
