"""Forecasts in the hubverse's model-output format, as the FluSight hub defines its columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from polyfilter.arrays import FloatArray
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError, format_suggestion
from polyfilter.forecasting.forecast_rows import standardise_keys
from polyfilter.forecasting.path_summaries import select_path_indices
from polyfilter.forecasting.quantile_levels import list_quantile_names
from polyfilter.protocols.forecast_samples import ForecastSamples
from polyfilter.protocols.tables import build_wide_table


class HubTarget(NamedTuple):
    """The hub's `name` for the observed column `variable`."""

    variable: str
    name: str


def parse_hub_target(text: object, variables: Sequence[str], has_dates: bool) -> HubTarget:
    """Return the target that `text` gives as NAME, or as COLUMN=NAME for one of `variables`."""
    if not has_dates:
        raise InputError(
            "--target: a hub's file needs dates, and the times of the data are numbers. Name a "
            "column of dates with `column` under [time]."
        )
    variable, separator, name = (part.strip() for part in str(text).rpartition("="))
    if not isinstance(text, str) or not name:
        raise InputError(f'--target: give a name such as "wk inc flu hosp"; got {text!r:.60}.')
    if not name.isprintable():
        raise InputError(
            f"--target: the name {name!r:.60} has a non-printable character. Remove it."
        )
    if not separator and len(variables) == 1:
        return HubTarget(variables[0], name)
    if variable not in variables:
        cause = f"'{variable}' is not an observed column" if separator else "name the column"
        raise InputError(
            f"--target: {cause}. Write COLUMN=NAME. {format_suggestion(variable, variables)}"
        )
    return HubTarget(variable, name)


def build_quantile_output(
    rows: pd.DataFrame, target: HubTarget, levels: Sequence[float]
) -> pd.DataFrame:
    """Return a hub row for each of `levels` in each of the forecast `rows` of `target`.

    `rows` have an `origin`, the `KEY_COLUMNS` and the quantiles.
    """
    rows = rows[rows["variable"] == target.variable]
    identifiers = np.tile([np.format_float_positional(level) for level in levels], len(rows))
    values = rows[list_quantile_names(levels)].to_numpy()
    return _build_output(rows, target, "quantile", identifiers.tolist(), values)


def build_sample_output(
    samples: ForecastSamples, data: Dataset, target: HubTarget, path_count: int
) -> pd.DataFrame:
    """Return hub rows for `path_count` paths, each identified by its location and its number."""
    values = samples.observations[:, samples.observation_names.index(target.variable)]
    values = values[:, select_path_indices(values.shape[1], path_count)]
    keys = build_wide_table(samples.future, [], np.empty((len(values), 0)))
    is_due = ~np.isnan(values).all(axis=1)
    rows = standardise_keys(keys, data, [])[is_due].assign(origin=0)
    numbers = range(1, path_count + 1)
    identifiers = [f"{label}-{number}" for label in rows["series"] for number in numbers]
    return _build_output(rows, target, "sample", identifiers, values[is_due])


def _build_output(
    rows: pd.DataFrame,
    target: HubTarget,
    output_type: str,
    identifiers: list[str],
    values: FloatArray,
) -> pd.DataFrame:
    """Return `values` (rows, outputs) in the hub's columns, with one of `identifiers` for each.

    A forecast's first report is its `reference_date`, and has the `horizon` 0.
    """
    times = rows.groupby(["origin", "series"])["time"]
    tasks = pd.DataFrame(
        {
            "reference_date": times.transform("min").dt.strftime("%Y-%m-%d"),
            "target": target.name,
            "horizon": times.cumcount(),
            "target_end_date": rows["time"].dt.strftime("%Y-%m-%d"),
            "location": rows["series"],
            "output_type": output_type,
        }
    )
    output = tasks.iloc[np.arange(len(rows)).repeat(values.shape[1])].reset_index(drop=True)
    # Hubs require counts to be written without a decimal point.
    is_integer = ((values == np.rint(values)) & (np.abs(values) < 2**53)).all()
    value_column = values.ravel().astype(np.int64 if is_integer else np.float64)
    return output.assign(output_type_id=pd.Series(identifiers, dtype=str), value=value_column)
