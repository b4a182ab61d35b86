"""The `[import]` table of a model file."""

from dataclasses import replace
from typing import Any

from polyfilter.errors import format_suggestion
from polyfilter.io.imported.reader import read_source_model
from polyfilter.io.imported.source_model import SourceModel
from polyfilter.io.model_values import is_unknown_entry
from polyfilter.io.strata import canonicalise_identifier
from polyfilter.io.strata_expansion import parse_subscripted_name
from polyfilter.io.toml_document import ANY_SCHEMA, STRING_SCHEMA, TomlDocument, build_table_schema
from polyfilter.timeline.units import get_days_per_unit

_TABLES = ("parameters", "stocks", "variables", "flows", "lookups", "observations")
_FLOW_KEYS = {"whole", "noise", "hazard", "arrivals", "rate", "from", "to", "stages"}


def read_import_section(document: TomlDocument) -> tuple[SourceModel, TomlDocument]:
    """Return the imported file, and `document` with the overrides moved to their own tables."""
    entries = dict(document.read_value(("import",), build_table_schema(ANY_SCHEMA)))
    if entries.pop("file", None) is None:
        raise document.build_error(("import",), 'name the model to import, as in file = "SIR.mdl".')
    source = read_source_model(document.resolve_file_path("import", "file"))
    if entries.pop("unit", None) is not None:
        source.time_unit = document.read_value(("import", "unit"), STRING_SCHEMA)
        if get_days_per_unit(source.time_unit) is None:
            raise document.build_error(
                ("import", "unit"),
                f"'{source.time_unit}' is not a valid unit of time. Give one such as \"day\".",
            )
    content, line_numbers = dict(document.content), dict(document.line_numbers)
    for key, entry in entries.items():
        is_table = key in _TABLES and isinstance(entry, dict)
        for name, value in entry.items() if is_table else [(key, entry)]:
            keys = ("import", key, name) if is_table else ("import", key)
            table = key if is_table else _select_table(name, value, source, document)
            if (
                not isinstance(table_entries := content.get(table, {}), dict)
                or name in table_entries
            ):
                raise document.build_error(keys, f"it is also under [{table}]. Keep one.")
            content[table] = table_entries | {name: value}
            line_numbers[table, name] = line_numbers.get(keys, line_numbers["import",])
    return source, replace(document, content=content, line_numbers=line_numbers)


def _select_table(name: str, value: Any, source: SourceModel, document: TomlDocument) -> str:
    """Return the table of the model file in which an override of `name` with `value` belongs."""
    keys = {canonicalise_identifier(text) for text in (name, parse_subscripted_name(name).name)}
    for definition in source.definitions:
        if canonicalise_identifier(definition.name) in keys:
            if definition.net_flow is not None:
                return "stocks"
            if definition.is_lookup:
                return "lookups"
            if (
                isinstance(value, dict)
                and value.keys() & _FLOW_KEYS
                and not is_unknown_entry(value)
            ):
                return "flows"
            return "variables" if isinstance(value, str) else "parameters"
    choices = ["file", "unit", *(definition.name for definition in source.definitions)]
    raise document.build_error(
        ("import", name), f"{source.path} has no '{name}'. {format_suggestion(name, choices)}"
    )
