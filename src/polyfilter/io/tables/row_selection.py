"""Selection of a table's rows by `[data] select`, and by their version in a column `as_of`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import date

import numpy as np

from polyfilter.arrays import BoolArray
from polyfilter.errors import InputError, format_suggestion
from polyfilter.io.tables.column_roles import ColumnRoles, find_column, require_column
from polyfilter.io.tables.raw_table import RawTable

_VERSION_HEADING = "as_of"


def select_matching_rows(table: RawTable, cells_by_heading: Mapping[str, str]) -> RawTable:
    """Return the rows of `table` that have the given cell in each column."""
    for heading, cell in cells_by_heading.items():
        column = require_column(table, heading, "`select` under [data]")
        texts = table.format_column(column)
        if cell not in texts:
            raise InputError(
                f"{table.source}: no row has '{cell}' under '{heading}', as `select` under [data] "
                f"requires. {format_suggestion(cell, dict.fromkeys(texts))}"
            )
        table = _keep_rows(table, np.array(texts, object) == cell)
    return table


def find_version_column(table: RawTable, roles: ColumnRoles) -> int | None:
    """Return the index of the column `as_of`, unless the model gives it another role."""
    is_key = _VERSION_HEADING in (roles.time.column, roles.time.series)
    if is_key or roles.is_ignored(_VERSION_HEADING) or roles.is_variable(_VERSION_HEADING):
        return None
    return find_column(table, _VERSION_HEADING)


def read_versions(table: RawTable, column: int) -> list[date]:
    """Return the date in each row of the version `column`."""
    texts = table.format_column(column)
    dates = {}
    for text in dict.fromkeys(texts):
        try:
            dates[text] = date.fromisoformat(text[:10])
        except ValueError:
            message = (
                f"'{text:.40}' is not a date such as 2024-01-31. If this column does not date the "
                "versions of rows, list it as `ignore` under [data]."
            )
            raise table.build_error(texts.index(text), column, message) from None
    return [dates[text] for text in texts]


def select_latest_versions(
    table: RawTable, column: int, key_columns: Sequence[int], as_of: date | None
) -> RawTable:
    """Return the latest version of each row, by the dates in `column`.

    Rows are versions of each other if they agree in `key_columns`. Versions later than any
    `as_of` are omitted.
    """
    versions = read_versions(table, column)
    key_cells = map(table.format_column, key_columns)
    keys, latest = list(zip(*key_cells, strict=True)), dict[tuple[str, ...], date]()
    for key, version in zip(keys, versions, strict=True):
        if as_of is None or version <= as_of:
            latest[key] = max(version, latest.get(key, version))
    is_latest = [latest.get(key) == version for key, version in zip(keys, versions, strict=True)]
    if not latest:
        raise InputError(
            f"{table.source}: no row has a version by {as_of}. Give a later `as_of` under [data]."
        )
    return _keep_rows(table, np.array(is_latest))


def _keep_rows(table: RawTable, is_kept: BoolArray) -> RawTable:
    """Return the rows of `table` where `is_kept` (rows)."""
    columns = [cells[is_kept] for cells in table.columns]
    return replace(table, columns=columns, line_numbers=table.line_numbers[is_kept])
