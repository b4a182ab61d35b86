"""Parsing of the values common to all model files: numbers, priors, `[time]` and `[data]`."""

import math
import re
from dataclasses import fields
from datetime import UTC, date, datetime
from typing import Any

from pydantic_core import core_schema

from polyfilter.dataset import TableSettings, TimeSettings
from polyfilter.errors import InputError, format_suggestion
from polyfilter.io.toml_document import (
    BOOLEAN_SCHEMA,
    POSITIVE_INTEGER_SCHEMA,
    STRING_SCHEMA,
    TomlDocument,
    build_choice_schema,
    build_converter_schema,
    build_list_schema,
    build_table_schema,
)
from polyfilter.parameters.priors import PRIOR_ARGUMENT_NAMES, Prior
from polyfilter.parameters.unknown import Unknown


def parse_number(raw_value: object) -> float:
    """Return `raw_value`, a number or a string such as "1/7", as a finite float."""
    try:
        if isinstance(raw_value, bool) or not isinstance(raw_value, int | float | str):
            raise ValueError
        if isinstance(raw_value, str) and "/" in raw_value:
            numerator, denominator = raw_value.split("/")
            number = float(numerator) / float(denominator)
        else:
            number = float(raw_value)
    except ValueError, ArithmeticError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f'{raw_value!r:.60} is not a finite number. Write one as 0.25 or "1/4".')
    return number


def parse_prior(text: str) -> Prior:
    """Return the prior that `text` specifies, as in "uniform(1, 6)" or "normal(mean=0, sd=1/2)"."""
    call = re.fullmatch(r"(\w+)\s*\((.*)\)", text.strip(), re.DOTALL)
    if call is None:
        raise InputError(f"'{text:.60}' is not a valid prior. Write one as \"uniform(1, 6)\".")
    family = call[1].casefold()
    if family not in PRIOR_ARGUMENT_NAMES:
        raise InputError(
            f"'{call[1]}' is not a valid prior family. "
            f"{format_suggestion(family, PRIOR_ARGUMENT_NAMES)}"
        )
    names = PRIOR_ARGUMENT_NAMES[family]
    parts = [part.rpartition("=") for part in call[2].split(",")]
    arguments = {
        name.strip() or positional_name: value
        for (name, _, value), positional_name in zip(parts, names, strict=False)
    }
    if len(parts) != len(names) or arguments.keys() != set(names):
        raise InputError(
            f"'{text:.60}' has the wrong arguments. Write {family}({', '.join(names)})."
        )
    return Prior(family, tuple(parse_number(arguments[name].strip()) for name in names))


NUMBER_SCHEMA = build_converter_schema(parse_number)


def is_unknown_entry(raw_value: object) -> bool:
    """Return whether `raw_value` is a `{ value, prior, per_series }` table, even with a typo.

    The types of the values decide, so that a gene or series may be named "prior".
    """
    return isinstance(raw_value, dict) and (
        raw_value.keys() == {"value"}
        or isinstance(raw_value.get("per_series"), bool)
        or isinstance(raw_value.get("prior"), str | list)
        or any(isinstance(value, str) and "(" in value for value in raw_value.values())
    )


def read_unknown(document: TomlDocument, *keys: str) -> Unknown:
    """Return the unknown parameter in the `{ value, prior, per_series }` table at `keys`."""
    schemas = {
        "value": NUMBER_SCHEMA,
        "prior": build_converter_schema(parse_prior, STRING_SCHEMA),
        "per_series": BOOLEAN_SCHEMA,
    }
    entries = document.read_entries(keys, schemas)
    with document.locate_errors(*keys):
        if "prior" not in entries:
            raise InputError(
                'an unknown needs a prior, such as prior = "uniform(0, 1)". '
                "Write a fixed value as a number, without braces."
            )
        return Unknown(**entries)


def serialise_unknown(unknown: Unknown) -> dict[str, Any]:
    """Return `unknown` as a TOML table, with the prior's arguments at full precision."""
    arguments = ", ".join(
        repr(float(value)).removesuffix(".0") for value in unknown.prior.arguments
    )
    entry: dict[str, Any] = {} if unknown.value is None else {"value": float(unknown.value)}
    entry["prior"] = f"{unknown.prior.family}({arguments})"
    return entry | ({"per_series": True} if unknown.per_series else {})


def parse_time(raw_value: object) -> float | datetime:
    """Return a time as a number or a naive datetime, converted to UTC if it has an offset."""
    if not isinstance(raw_value, date) and not (
        isinstance(raw_value, str) and re.match(r"\d{4}-", raw_value)
    ):
        if isinstance(raw_value, str) and re.search(r"\d[-/. ]\w+[-/. ]\d", raw_value):
            raise InputError(f"'{raw_value}' is an ambiguous date. Write it as 2024-01-31.")
        return parse_number(raw_value)
    try:
        timestamp = datetime.fromisoformat(str(raw_value))
        return timestamp.astimezone(UTC).replace(tzinfo=None) if timestamp.tzinfo else timestamp
    except ValueError, OverflowError:
        raise InputError(f"'{raw_value}' is not a valid date. Write it as 2024-01-31.") from None


def _parse_version(raw_value: object) -> str:
    """Return `data.as_of` as an ISO date."""
    if isinstance(time := parse_time(raw_value), float):
        raise InputError(f"must be a date such as 2024-01-31; got {raw_value!r}.")
    return time.date().isoformat()


def _parse_step(raw_value: object) -> float:
    """Return `time.step` as a positive number."""
    if (step := parse_number(raw_value)) <= 0:
        raise InputError(f"must be greater than 0; got {step:g}.")
    return step


def _parse_separator(text: str) -> str:
    """Return `data.separator` as one character. "tab" and "space" name those characters."""
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(separator) != 1 or separator in '"\r\n':
        raise InputError(f'must be one character, such as ";" or "\\t"; got {text!r}.')
    return separator


_TIME_SCHEMAS = {
    "column": STRING_SCHEMA,
    "series": STRING_SCHEMA,
    "rows_per_series": POSITIVE_INTEGER_SCHEMA,
    "start": build_converter_schema(parse_time),
    "step": build_converter_schema(_parse_step),
    "unit": STRING_SCHEMA,
    "gaps": build_choice_schema("unreported", "accumulated"),
    "intervals": build_table_schema(build_converter_schema(_parse_step)),
}


def read_time_settings(document: TomlDocument) -> TimeSettings:
    """Return the validated `[time]` table of `document`."""
    time = TimeSettings(**document.read_entries(("time",), _TIME_SCHEMAS))
    if time.series is not None and time.rows_per_series is not None:
        raise document.build_error(
            ("time", "rows_per_series"), "this key cannot be combined with `series`. Keep one."
        )
    return time


_DATA_SCHEMAS = {
    "layout": build_choice_schema("wide", "long", "genes_in_rows"),
    "name_column": STRING_SCHEMA,
    "value_column": STRING_SCHEMA,
    "rename": build_table_schema(STRING_SCHEMA),
    "loose_names": BOOLEAN_SCHEMA,
    "ignore": build_list_schema(core_schema.str_schema(strict=True)),
    "duplicates": build_choice_schema("mean", "sum", "first", "last"),
    "date_order": build_choice_schema("day_first", "month_first", "year_first"),
    "decimal": build_choice_schema(".", ","),
    "missing": build_list_schema(core_schema.str_schema(coerce_numbers_to_str=True)),
    "separator": build_converter_schema(_parse_separator, STRING_SCHEMA),
    "header_line": POSITIVE_INTEGER_SCHEMA,
    "sheet": STRING_SCHEMA,
    "encoding": STRING_SCHEMA,
    "period": build_choice_schema("instant", "week_starting", "week_ending", "month"),
    "week_system": build_choice_schema("iso", "mmwr"),
    "clock_format": build_choice_schema("h:mm", "m:ss"),
    "rollover": BOOLEAN_SCHEMA,
    "select": build_table_schema(core_schema.str_schema(coerce_numbers_to_str=True)),
    "as_of": build_converter_schema(_parse_version),
    "history": STRING_SCHEMA,
}


def read_table_settings(document: TomlDocument) -> TableSettings:
    """Return the validated `[data]` table of `document`."""
    entries = document.read_entries(("data",), _DATA_SCHEMAS)
    if "history" in entries:
        # The file is read with the data, so that a saved result opens without it.
        entries["history"] = str(
            document.path.parent.absolute() / entries["history"].replace("\\", "/")
        )
    return TableSettings(**entries)


def serialise_settings(settings: TimeSettings | TableSettings) -> dict[str, Any]:
    """Return `settings` as the `[time]` or `[data]` table, without the unset fields."""
    entries = {field.name: getattr(settings, field.name) for field in fields(settings)}
    return {key: value for key, value in entries.items() if value not in (None, (), {})}
