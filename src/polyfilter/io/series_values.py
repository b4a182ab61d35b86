"""A parameter's value for each series, from a table such as a hub's list of locations."""

import math

from polyfilter.dataset import TableSettings
from polyfilter.io.grid import read_grid
from polyfilter.io.model_values import read_time_settings
from polyfilter.io.tables.column_roles import require_column
from polyfilter.io.tables.header import extract_table
from polyfilter.io.tables.numbers import read_numbers
from polyfilter.io.toml_document import STRING_SCHEMA, TomlDocument
from polyfilter.name_quoting import normalise_name

_SCHEMAS = dict.fromkeys(("file", "column", "series"), STRING_SCHEMA)


def is_series_table_entry(raw_value: object) -> bool:
    """Return whether `raw_value` is a `{ file, column }` table. A series may be called "file"."""
    return (
        isinstance(raw_value, dict)
        and isinstance(file_name := raw_value.get("file"), str)
        and any(map(str.isalpha, file_name))
    )


def read_series_values(document: TomlDocument, *keys: str) -> dict[str, float]:
    """Return the value of each series label, from the `{ file, column, series }` at `keys`.

    `series` defaults to the data's series column. Labels are text, and so keep leading zeros.
    """
    entries = document.read_entries(keys, _SCHEMAS, required=["file", "column"])
    label_heading = entries.get("series") or read_time_settings(document).series or "series"
    settings, headings = TableSettings(), (label_heading, entries["column"])
    grid = read_grid(document.resolve_file_path(*keys, "file"), settings)
    table = extract_table(grid, settings, set(map(normalise_name, headings)))
    label_column = require_column(table, label_heading, f"`series` of {keys[-1]}")
    value_column = require_column(table, entries["column"], f"`column` of {keys[-1]}")
    numbers = read_numbers(table, [value_column], settings, None, False)[0][:, 0].tolist()
    values: dict[str, float] = {}
    for row, label in enumerate(table.format_column(label_column)):
        number = numbers[row]
        if label and not math.isnan(number) and values.setdefault(label, number) != number:
            raise table.build_error(row, label_column, f"'{label}' has two values. Keep one.")
    return values
