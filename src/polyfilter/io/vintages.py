"""The files of a directory of data vintages, each named by the date on which it was known."""

import re
from contextlib import suppress
from datetime import date
from pathlib import Path

from polyfilter.errors import InputError
from polyfilter.io.grid import WORKBOOK_SUFFIXES

_TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
_DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")


def list_vintage_files(directory: Path) -> dict[date, Path]:
    """Return the tables in `directory` by the date in their names, in ascending order."""
    try:
        paths = sorted(directory.iterdir())
    except OSError as error:
        raise InputError(
            f"{directory}: cannot be read ({error.strerror}). Check the path."
        ) from None
    paths_by_date: dict[date, Path] = {}
    for path in paths:
        if path.suffix.lower() in _TABLE_SUFFIXES and not path.name.startswith((".", "~$")):
            other_path = paths_by_date.setdefault(_parse_vintage_date(path), path)
            if other_path != path:
                raise InputError(f"{path} has the same date as {other_path.name}. Keep one.")
    if not paths_by_date:
        raise InputError(
            f"{directory}: there are no vintages. Add tables named by date, such as "
            "2024-01-06.csv, or give one table as DATA."
        )
    return dict(sorted(paths_by_date.items()))


def _parse_vintage_date(path: Path) -> date:
    """Return the only date in the name of `path`."""
    with suppress(ValueError):
        (text,) = _DATE_PATTERN.findall(path.stem)
        return date.fromisoformat(text)
    raise InputError(
        f"{path}: a vintage's name must have one date, as in 2024-01-06.csv. Rename the file, or "
        "move it out of this directory."
    )
