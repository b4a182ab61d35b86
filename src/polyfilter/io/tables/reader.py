"""Reading of a `Dataset` from any source and layout."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.dataset import (
    ESTIMATED_DEPTH_COLUMN,
    CensoringArray,
    Dataset,
    TableSettings,
    TimeSettings,
)
from polyfilter.io.files import read_bytes
from polyfilter.io.grid import (
    MAX_MEGABYTES,
    WORKBOOK_SUFFIXES,
    CellGrid,
    parse_delimited_text,
    read_delimited_text,
)
from polyfilter.io.tables.calendar_columns import find_year_column, join_date_columns
from polyfilter.io.tables.column_roles import ColumnRoles
from polyfilter.io.tables.frames import convert_object
from polyfilter.io.tables.header import extract_table
from polyfilter.io.tables.large_files import read_large_sheet, read_large_table
from polyfilter.io.tables.layouts import (
    detect_layout,
    drop_text_columns,
    find_value_column,
    transpose_table,
)
from polyfilter.io.tables.numbers import read_numbers
from polyfilter.io.tables.raw_table import RawTable, format_items
from polyfilter.io.tables.rollover import resolve_rollover
from polyfilter.io.tables.row_selection import (
    find_version_column,
    read_versions,
    select_latest_versions,
    select_matching_rows,
)
from polyfilter.io.tables.sample_names import join_series_columns, split_sample_column
from polyfilter.io.tables.sequencing_depth import append_depth_column, append_depth_rows
from polyfilter.io.tables.series import (
    ParsedRows,
    assemble_series,
    rank_within_groups,
    read_series_labels,
    split_at_blank_lines,
    split_by_row_count,
)
from polyfilter.io.tables.times import (
    TimeAxis,
    build_numeric_axis,
    is_month_ambiguous,
    is_numeric_column,
    read_text_axis,
)
from polyfilter.name_quoting import normalise_name
lazy from polyfilter.io.workbook import format_rows, read_sheet_values

type TableSource = str | PathLike[str] | pd.DataFrame | NDArray[Any]


class _Variables(NamedTuple):
    """The `names` of the variables in `table`, and the `value_columns` that measure them.

    `indices` (rows) gives each row's variable in a long table, and is 0 in a wide one.
    """

    table: RawTable
    names: tuple[str, ...]
    value_columns: list[int]
    indices: IntArray


def read_table(
    source: TableSource,
    time: TimeSettings,
    settings: TableSettings,
    expected: Sequence[str] | None,
    *,
    allow_censored: bool = False,
    allow_replicates: bool = False,
    keep_yes_no: bool = False,
) -> Dataset:
    """Return the measurements in `source`: a file path, a DataFrame or an array.

    `time` and `settings` are the `[time]` and `[data]` tables of the model. The columns are the
    `expected` names that the source has, in that order and spelling, or every numeric column if
    `expected` is None. Cells such as "<50" are an error unless `allow_censored`, and rows that
    repeat a time are an error unless `allow_replicates` or `settings.duplicates` is set.
    A column of "yes" and "no" is numeric if it is `expected`, or with `keep_yes_no`.
    """
    roles = ColumnRoles(time, settings, expected)
    table = _read_selected_rows(source, roles)
    layout, name_column = ("wide", 0) if table.is_array else detect_layout(table, roles)
    if layout == "genes_in_rows":
        table = transpose_table(table, name_column, roles)
    table = join_series_columns(split_sample_column(table, roles), roles)
    table = join_date_columns(table, roles)

    time_column, series_column = roles.find_time_column(table), roles.find_series_column(table)
    key_columns = [column for column in (time_column, series_column) if column is not None]
    columns = [column for column in range(len(table.names)) if column not in key_columns]
    year_column = find_year_column(table, time_column, columns, roles)
    columns = [column for column in columns if column != year_column]
    columns = [column for column in columns if table.names[column] not in settings.select]
    if (
        time_column is not None
        and (version_column := find_version_column(table, roles)) is not None
    ):
        columns = [column for column in columns if column != version_column]
        row_keys = [*key_columns, *[name_column] * (layout == "long")]
        row_keys += [] if year_column is None else [year_column]
        as_of = date.fromisoformat(settings.as_of) if settings.as_of else None
        table = select_latest_versions(table, version_column, row_keys, as_of)
    if layout == "long":
        depth_keys = key_columns if time_column is not None else None
        variables = _select_long_variables(table, roles, columns, name_column, depth_keys)
    else:
        variables = _select_wide_variables(table, roles, columns, keep_yes_no)
    table, names = variables.table, variables.names

    axis, values, censoring = _read_cells(variables, time_column, settings, allow_censored)
    labels, series_indices = _assign_series(variables, series_column, axis, time.rows_per_series)
    sequence_indices = series_indices * len(names) + variables.indices
    if axis is None or time_column is None:
        axis = TimeAxis((rank_within_groups(sequence_indices) + 1).astype(np.float64))
        _warn_about_blank_lines(table, series_indices)
    else:
        axis = resolve_rollover(table, time_column, year_column, axis, sequence_indices, roles)
    rows = ParsedRows(
        series_indices, axis.times, variables.indices, values, censoring, np.arange(len(values))
    )
    series = assemble_series(table, labels, rows, settings.duplicates, allow_replicates)

    empty_column_warning = _warn_about_empty_variables(variables, values)
    time_heading = None if time_column is None else table.names[time_column]
    series_heading = time.series or _choose_heading("series", None, names)
    return Dataset(
        source=table.source,
        columns=names,
        series=series,
        time_column=time.column or _choose_heading("time", time_heading, names),
        series_column=series_heading if series_column is not None or len(series) > 1 else None,
        origin=axis.origin,
        warnings=tuple(table.warnings),
        period=axis.period,
        numbering=axis.numbering,
        years_by_time=axis.years_by_time,
        rollover_time=axis.rollover_time,
        rollover_rule=axis.rollover_rule,
        is_month_ambiguous=is_month_ambiguous(axis, time_heading or "", settings),
        empty_column_warning=empty_column_warning,
    )


def list_table_versions(
    source: TableSource, time: TimeSettings, settings: TableSettings, expected: Sequence[str] | None
) -> list[date]:
    """Return the sorted dates in any column `as_of`. Arguments are as in `read_table`."""
    roles = ColumnRoles(time, settings, expected)
    table = _read_selected_rows(source, roles)
    column = find_version_column(table, roles)
    return [] if column is None else sorted(set(read_versions(table, column)))


def _read_selected_rows(source: TableSource, roles: ColumnRoles) -> RawTable:
    """Return the rows of a file or an object that match `[data] select`."""
    if isinstance(source, str | PathLike):
        table = _read_file(Path(source), roles)
    else:
        table = convert_object(source, roles)
    return select_matching_rows(table, roles.settings.select)


def _read_file(path: Path, roles: ColumnRoles) -> RawTable:
    """Read a workbook or delimited text file to a `RawTable`, in bulk if it is long."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        content = read_bytes(path, MAX_MEGABYTES)
        source, values = read_sheet_values(content, path, roles.settings.sheet, MAX_MEGABYTES)
        if table := read_large_sheet(values, source, roles):
            return table
        rows = format_rows(enumerate(values, start=1))
        grid = CellGrid(source, list(rows.values()), list(rows))
    else:
        text = read_delimited_text(path, roles.settings)
        if table := read_large_table(text, str(path), roles):
            return table
        grid = parse_delimited_text(text, str(path), roles.settings.separator)
    return extract_table(grid, roles.settings, roles.known_headings)


def _select_wide_variables(
    table: RawTable, roles: ColumnRoles, columns: list[int], keep_yes_no: bool
) -> _Variables:
    """Match `columns` of a wide table to the model's variables, and return names and indices.

    A column of estimated sequencing depth is added if the model expects one.
    """
    _warn_about_unnamed_columns(table, columns)
    if roles.expected_names is None:
        columns = [column for column in columns if not roles.is_ignored(table.names[column])]
        columns = drop_text_columns(table, columns, keep_yes_no)
    elif _needs_depth(roles, table.names):
        width, table = len(table.names), append_depth_column(table, roles, columns)
        columns = [*columns, *range(width, len(table.names))]
    names = {column: table.names[column] for column in columns}
    matches = roles.match_variables(table, names, table.column_term)
    indices = np.zeros(table.row_count, np.int64)
    return _Variables(table, tuple(matches), list(matches.values()), indices)


def _select_long_variables(
    table: RawTable,
    roles: ColumnRoles,
    columns: list[int],
    name_column: int,
    sample_key_columns: list[int] | None,
) -> _Variables:
    """Return the variables of a long table, which keeps only the rows that the model uses."""
    columns = [column for column in columns if column != name_column]
    _warn_about_unnamed_columns(table, columns)
    columns = [column for column in columns if not roles.is_ignored(table.names[column])]
    value_column = find_value_column(table, roles, columns)
    unused_names = [table.names[column] for column in columns if column != value_column]
    if unused_names := list(filter(None, unused_names)):
        table.add_warning(
            f"the column(s) {format_items(unused_names)} of this long table are not used."
        )
    if sample_key_columns and _needs_depth(roles, table.format_column(name_column)):
        table = append_depth_rows(table, roles, sample_key_columns, name_column, value_column)
    texts = table.format_column(name_column)
    if "" in texts:
        raise table.build_error(
            texts.index(""), name_column, "the row names no variable. Fill the cell."
        )
    expected_names = set(roles.expected_names or ())
    spellings = {normalise_name(text): text for text in sorted(expected_names.intersection(texts))}
    names_by_text = {
        text: text if text in expected_names else spellings.setdefault(normalise_name(text), text)
        for text in dict.fromkeys(texts)
    }
    names = list(dict.fromkeys(names_by_text.values()))
    matches = roles.match_variables(table, dict(enumerate(names)), "name")
    indices_by_name = {names[match]: index for index, match in enumerate(matches.values())}
    indices_by_text = {text: indices_by_name.get(name, -1) for text, name in names_by_text.items()}
    indices = np.fromiter(map(indices_by_text.__getitem__, texts), np.int64, len(texts))
    if not (is_used := indices >= 0).all():
        used_cells = [cells[is_used] for cells in table.columns]
        table = replace(table, columns=used_cells, line_numbers=table.line_numbers[is_used])
    return _Variables(table, tuple(matches), [value_column], indices[is_used])


def _needs_depth(roles: ColumnRoles, names: Sequence[str]) -> bool:
    """Return whether the model expects an estimated sequencing depth that `names` lack."""
    is_expected = ESTIMATED_DEPTH_COLUMN in (roles.expected_names or ())
    return is_expected and ESTIMATED_DEPTH_COLUMN not in names


def _read_cells(
    variables: _Variables, time_column: int | None, settings: TableSettings, allow_censored: bool
) -> tuple[TimeAxis | None, FloatArray, CensoringArray]:
    """Return the time axis, if there is a time column, and the values and their censoring codes."""
    table, columns = variables.table, variables.value_columns
    if time_column is None:
        return None, *read_numbers(table, columns, settings, None, allow_censored)
    if is_numeric_column(table, time_column):
        # Numeric times share the decimal mark of the values.
        columns = [time_column, *columns]
        numbers, censoring = read_numbers(table, columns, settings, time_column, allow_censored)
        axis = build_numeric_axis(table, time_column, numbers[:, 0], settings)
        values, censoring = numbers[:, 1:], censoring[:, 1:]
    else:
        axis = read_text_axis(table, time_column, settings)
        values, censoring = read_numbers(table, columns, settings, None, allow_censored)
    for row in np.flatnonzero(np.isnan(axis.times))[:1].tolist():
        raise table.build_error(row, time_column, "the time is missing. Fill it or remove the row.")
    return axis, values, censoring


def _assign_series(
    variables: _Variables,
    series_column: int | None,
    axis: TimeAxis | None,
    rows_per_series: int | None,
) -> tuple[list[str], IntArray]:
    """Return the series labels, and the index of each row's series."""
    table = variables.table
    if series_column is not None:
        if rows_per_series is not None:
            table.add_warning(
                "the column 'series' separates the experiments, not `rows_per_series`."
            )
        return read_series_labels(table, series_column, axis.times if axis else None)
    if rows_per_series is not None:
        indices = split_by_row_count(table, variables.indices, rows_per_series)
    elif axis is None or variables.indices.any():
        indices = np.zeros_like(variables.indices)
    else:
        indices = split_at_blank_lines(table, axis.times)
    return [str(index + 1) for index in range(indices.max() + 1)], indices


def _choose_heading(default: str, source_heading: str | None, variables: Sequence[str]) -> str:
    """Return the heading of a key column in results, which must differ from all `variables`."""
    heading = default
    if source_heading and normalise_name(source_heading) != default:
        heading = source_heading
    while heading in variables:
        heading += "_"
    return heading


def _warn_about_unnamed_columns(table: RawTable, columns: list[int]) -> None:
    """Add a warning to `table` if any of `columns` has cells but no heading, and so is unused."""
    unnamed = (column for column in columns if not table.names[column])
    if numbers := [column + 1 for column in unnamed if any(table.format_column(column))]:
        table.add_warning(
            f"{table.column_term}(s) {format_items(numbers)} of the table have no name and are "
            "not used."
        )


def _warn_about_blank_lines(table: RawTable, series_indices: IntArray) -> None:
    """Warn that skipped lines within a series take no time step, in a table without times."""
    precedes_gap = (np.diff(table.line_numbers) > 1) & (np.diff(series_indices) == 0)
    if table.row_term == "line" and precedes_gap.any():
        lines = format_items((table.line_numbers[:-1][precedes_gap] + 1).tolist())
        table.add_warning(
            f"there is no time column, and line(s) {lines} hold no data and take no time. Write NA "
            "for an unobserved step, or set `rows_per_series` under [time] for separate "
            "experiments."
        )


def _warn_about_empty_variables(variables: _Variables, values: FloatArray) -> str | None:
    """Add and return a warning about the variables that have no value, if there are any."""
    is_present = ~np.isnan(values)
    if is_present.all():
        return None
    if len(variables.names) == values.shape[1]:
        has_values = is_present.any(axis=0)
    else:
        has_values = np.bincount(variables.indices, is_present[:, 0]) > 0
    if has_values.all():
        return None
    names = format_items(variables.names[index] for index in np.flatnonzero(~has_values))
    variables.table.add_warning(f"every value of {names} is missing.")
    return variables.table.warnings[-1]
