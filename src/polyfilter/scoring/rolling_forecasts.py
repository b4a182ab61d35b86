"""The machine of a backtest: a tick reads the rows known at one origin, and forecasts from them.

No box has access to any other rows, so a later value cannot reach an earlier forecast.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.forecasting.forecast_rows import build_forecast_rows
from polyfilter.forecasting.quantile_levels import list_quantile_names
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.model import StateSpaceModel
from polyfilter.protocols.options import ForecastOptions
from polyfilter.scoring import origins
from polyfilter.scoring.origins import OriginSchedule
from polyfilter.scoring.persistence import predict_persistence
from polyfilter.scoring.rules import GRID_LEVELS

CONTINUATION_FIELDS = ("latest", "settled")
"""The state after the last origin's rows, and the state before the rows that may be revised."""

_FIELDS: dict[str, poly.Set] = {
    "count": poly.Named("ℕ"),
    "rows": poly.Named("Y*"),
    "latest": poly.Named("Continuation"),
    "settled": poly.Named("Continuation"),
    "revisable_row_count": poly.Named("ℕ"),
    "records": poly.Named("Forecast*"),
}


class OriginRecord(TypedDict):
    """The forecasts from one origin, and the baseline's at `GRID_LEVELS`. Checkpoints store it."""

    series: list[str]
    variables: list[str]
    times: NDArray[Any]
    horizons: IntArray
    quantiles: FloatArray
    baseline_quantiles: FloatArray
    warnings: list[str]


def create_backtest_state() -> poly.State:
    """Return the state of the machine before its first origin."""
    return dict.fromkeys(_FIELDS) | {"count": 0, "revisable_row_count": 0, "records": []}


@dataclass(frozen=True)
class RollingForecaster:
    """Forecasts `horizon` rows at `levels` from each origin, with the models of `bind_model`."""

    schedule: OriginSchedule
    bind_model: Callable[[Dataset, Continuation | None], StateSpaceModel[Any]]
    horizon: int
    levels: tuple[float, ...]
    run: RunContext

    def build_machine(self) -> poly.Lens:
        """Return the closed machine that appends a record for each origin."""

        def spent(count: int) -> bool:
            """Return whether every origin has its record."""
            return count >= len(self.schedule.labels)

        tick = poly.sequence(
            poly.box(self.read_known_rows, _FIELDS, "rows"),
            poly.box(self.rewind_revisions, _FIELDS, (*CONTINUATION_FIELDS, "revisable_row_count")),
            poly.box(self.forecast_next_rows, _FIELDS, ("latest", "records", "count")),
        )
        return poly.until(tick, spent)

    def read_known_rows(self, count: int) -> Dataset:
        """Return the rows that are known at origin number `count`."""
        return self.schedule.load_rows(count)

    def rewind_revisions(
        self,
        rows: Dataset,
        latest: Continuation | None,
        settled: Continuation | None,
        revisable_row_count: int,
    ) -> tuple[Continuation | None, Continuation | None, int]:
        """Return the state from which `rows` continue, and the other two fields updated.

        A posterior is reweighted for revised rows. A filter instead restarts from `settled`, which
        trails the data by twice the deepest revision so far.
        """
        if latest is None or not origins.has_same_first_times(latest.data, rows):
            return None, None, revisable_row_count
        depth = origins.measure_revision_depth(latest.data, rows)
        if not depth or self.bind_model(rows, None).has_search_space:
            return latest, settled, revisable_row_count
        if settled and origins.measure_revision_depth(settled.data, rows):
            settled, revisable_row_count = None, 0
        revisable_row_count = max(revisable_row_count, 2 * depth * (settled is None))
        stable_rows = origins.drop_last_rows(rows, revisable_row_count)
        if not stable_rows.series:
            return None, None, 0
        if settled is None or origins.has_same_first_times(settled.data, stable_rows):
            # `estimate_states` would add particles until the log-likelihood is precise.
            model = self.bind_model(stable_rows, settled)
            settled = model.forecast_states(ForecastOptions(1, {}), self.run).continuation
        return settled, settled, revisable_row_count

    def forecast_next_rows(
        self, rows: Dataset, latest: Continuation | None, records: list[OriginRecord], count: int
    ) -> tuple[Continuation | None, list[OriginRecord], int]:
        """Forecast from `rows`. Return the state after them, the records, and the next index."""
        label = self.schedule.labels[count]
        late_count = _count_late_rows(rows, label) if self.schedule.has_vintages else 0
        options = ForecastOptions(self.horizon + late_count, {}, quantile_levels=self.levels)
        try:
            forecast = self.bind_model(rows, latest).forecast_states(options, self.run)
        except InputError as error:
            raise InputError(f"At the origin {format_origin(label)}: {error}") from None
        tables, names = forecast.tables, list_quantile_names(self.levels)
        assert tables.observations is not None
        table = build_forecast_rows(tables.observations, tables.states, rows, names)
        baseline = self._predict_baseline(table, rows)
        horizons = table["horizon"].to_numpy() - late_count
        last_times = {series.label: series.times[-1] for series in rows.series}
        is_current = table["series"].map(last_times).to_numpy() == max(last_times.values())
        is_kept = is_current & (horizons >= 1)
        record = OriginRecord(
            series=table["series"][is_kept].tolist(),
            variables=table["variable"][is_kept].tolist(),
            times=origins.round_times(table["time"].to_numpy()[is_kept]),
            horizons=horizons[is_kept],
            quantiles=table[names].to_numpy()[is_kept],
            baseline_quantiles=baseline[is_kept],
            warnings=forecast.warnings,
        )
        return forecast.continuation, [*records, record], count + 1

    def _predict_baseline(self, table: pd.DataFrame, rows: Dataset) -> FloatArray:
        """Return the persistence forecast (rows of `table`, `GRID_LEVELS`) from `rows`."""
        quantiles = np.full((len(table), len(GRID_LEVELS)), np.nan)
        series_by_label = {series.label: series for series in rows.series}
        groups: Any = table.groupby(["series", "variable"]).indices
        for (label, variable), indices in groups.items():
            if variable in rows.columns:
                series = series_by_label[label]
                values = origins.get_exact_values(series)[:, rows.columns.index(variable)]
                key = self.run.derive_key("persistence", label, variable)
                quantiles[indices] = predict_persistence(series.times, values, len(indices), key)
        return quantiles


def format_origin(label: Any) -> str:
    """Return the date or the number of an origin as text."""
    if isinstance(label, np.datetime64):
        return str(np.datetime_as_string(label, "auto"))
    return f"{label:.10g}"


def summarise_warnings(
    records: Sequence[OriginRecord], labels: NDArray[Any], max_count: int = 10
) -> list[str]:
    """Return the first `max_count` distinct warnings, each with the origins at which it arose."""
    indices_by_warning: dict[str, list[int]] = {}
    for index, record in enumerate(records):
        for warning in dict.fromkeys(record["warnings"]):
            indices_by_warning.setdefault(warning, []).append(index)
    warnings = []
    for warning, indices in list(indices_by_warning.items())[:max_count]:
        others = f" and {len(indices) - 1:,} more" * (len(indices) > 1)
        prefix = f"At the origin {format_origin(labels[indices[0]])}{others}: "
        warnings.append(prefix * (len(indices) < len(records)) + warning)
    if (omitted_count := len(indices_by_warning) - max_count) > 0:
        warnings.append(f"The forecasts gave {omitted_count:,} more warnings, which are omitted.")
    return warnings


def _count_late_rows(rows: Dataset, vintage_date: np.datetime64) -> int:
    """Return the number of rows that are due before `vintage_date`, and absent from `rows`."""
    times = max((series.times for series in rows.series), key=len)
    if len(times) < 2:
        return 0
    # A row is due at the end of its period, even if its label is the first day.
    delay = rows.to_numeric_time(vintage_date.item()) - times[-1]
    # The margin allows for calendar months, which differ in length.
    return max(int(np.ceil(delay / np.median(np.diff(times)) - 0.1)) - 1, 0)
