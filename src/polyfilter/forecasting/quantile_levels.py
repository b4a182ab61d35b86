"""The quantile levels of a forecast, and the selection of their columns in a table."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from polyfilter.errors import InputError
from polyfilter.protocols.forecast_samples import format_quantile_name

HUB_LEVELS = (0.01, 0.025, *(index / 20 for index in range(1, 20)), 0.975, 0.99)
"""The 23 levels that forecast hubs require."""
MAX_LEVEL_COUNT = 1_000
_LEVEL_DECIMALS = 6

type LevelArguments = str | float | Iterable[float]


def parse_quantile_levels(arguments: LevelArguments) -> tuple[float, ...]:
    """Return the distinct levels in ascending order, from numbers, their text, or "hub".

    >>> parse_quantile_levels("0.9, 0.1")
    (0.1, 0.9)
    """
    if isinstance(arguments, str) and arguments.strip().casefold() == "hub":
        return HUB_LEVELS
    if isinstance(arguments, np.ndarray):
        arguments = arguments.tolist()
    items: list[str | float] = (
        [*arguments.split(",")]
        if isinstance(arguments, str)
        else [*arguments]
        if isinstance(arguments, Iterable)
        else [arguments]
    )
    if not 1 <= len(items) <= MAX_LEVEL_COUNT:
        raise InputError(f"--quantiles: give 1 to {MAX_LEVEL_COUNT:,} levels; got {len(items):,}.")
    return tuple(sorted(set(map(_parse_level, items))))


def select_quantile_columns(
    table: pd.DataFrame, available: Sequence[float], requested: Sequence[float]
) -> pd.DataFrame:
    """Return `table`, which ends with the `available` levels, with only the `requested` ones."""
    first_index = table.shape[1] - len(available)
    indices = [first_index + available.index(level) for level in requested]
    return table.iloc[:, [*range(first_index), *indices]]


def list_quantile_names(levels: Iterable[float]) -> list[str]:
    """Return the column heading of each of `levels`."""
    return list(map(format_quantile_name, levels))


def _parse_level(item: str | float) -> float:
    """Return `item` as a level, rounded so that distinct levels have distinct headings."""
    try:
        level = round(float(item), _LEVEL_DECIMALS)
    except TypeError, ValueError, OverflowError:
        level = math.nan
    if not 0 < level < 1:
        raise InputError(
            f"--quantiles: '{item!s:.40}' is not a number from 0.000001 to 0.999999. Give levels "
            "such as 0.1,0.5,0.9, or hub."
        )
    return level
