"""A read-only view of a result for plots and reports: its summary, tables and model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.boolean.model import EDGE_DECISION_THRESHOLD, BooleanModel
from polyfilter.errors import InputError, format_suggestion
from polyfilter.scoring.predictive_checks import PredictiveChecks

NameSelection = str | Sequence[str] | None
_QUANTILE_TABLES = (
    "smoothed_quantiles",
    "filtered_quantiles",
    "state_bands",
    "predicted_quantiles",
)
_NUMERIC_KINDS = "fiub"


@dataclass(frozen=True)
class TimeIndexedTable:
    """A table split into `times`, `series` and `body`, since a variable may have a key's name.

    A wide `body` has one column per variable. A long one has a `variable` column and statistics.
    """

    times: NDArray[Any]
    series: NDArray[Any]
    body: pd.DataFrame

    def __len__(self) -> int:
        return len(self.times)

    @cached_property
    def series_labels(self) -> list[str]:
        """The distinct series labels, in order of first appearance."""
        return list(pd.unique(self.series))

    @cached_property
    def variable_names(self) -> list[str]:
        """The distinct entries of a long table's `variable` column, or a wide table's columns."""
        return list(self.body["variable"].unique() if self._is_long else self.body.columns)

    @property
    def has_quantiles(self) -> bool:
        """Whether the table is in long format and has a median column, `q50`."""
        return self._is_long and "q50" in self.body.columns

    @property
    def has_dates(self) -> bool:
        """Whether `times` are `datetime64` values rather than numbers."""
        return self.times.dtype.kind == "M"

    def select_variable(self, name: str, series_label: str) -> TimeIndexedTable:
        """Return the rows of variable `name` in one series. A wide column is renamed `mean`."""
        if self._is_long:
            is_variable = (self.body["variable"] == name).to_numpy()
            return self.select_rows((self.series == series_label) & is_variable)
        column = self.body.iloc[:, [self.variable_names.index(name)]].set_axis(["mean"], axis=1)
        table = TimeIndexedTable(self.times, self.series, column)
        return table.select_rows(self.series == series_label)

    def select_rows(self, mask: BoolArray) -> TimeIndexedTable:
        """Return the rows where `mask` (rows) is true."""
        return TimeIndexedTable(self.times[mask], self.series[mask], self.body.iloc[mask])

    def get_column(self, name: str) -> FloatArray:
        """Return the column `name` of `body` as a float array."""
        return self.body[name].to_numpy(float)

    def get_point_estimates(self) -> FloatArray:
        """Return the medians (rows) of one variable, or its means if there are no quantiles."""
        return self.get_column("q50" if self.has_quantiles else "mean")

    @property
    def _is_long(self) -> bool:
        """Whether `body` is in long format, which has a non-numeric first column."""
        return bool(self.body.shape[1]) and self.body.dtypes.iloc[0].kind not in _NUMERIC_KINDS


@dataclass(frozen=True)
class ResultView:
    """The result of `verb`. `summary` keeps non-finite numbers. `model` may be None."""

    verb: str
    summary: Mapping[str, Any]
    tables: Mapping[str, pd.DataFrame]
    model: object = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    check_predictions: Callable[[], PredictiveChecks | None] = lambda: None

    @property
    def is_network(self) -> bool:
        """Whether the result's model is a Boolean network."""
        return isinstance(self.model, BooleanModel)

    @property
    def time_column(self) -> str:
        """The name of the time column, which is the first of the `states` table."""
        return str(self.tables["states"].columns[0])

    @property
    def has_series(self) -> bool:
        """Whether the tables have a series column, after the time column."""
        states = self.tables["states"]
        return states.shape[1] > 1 and states.dtypes.iloc[1].kind not in _NUMERIC_KINDS

    def find_table(self, *names: str) -> TimeIndexedTable | None:
        """Return the first non-empty table among `names`, or None."""
        table = next((self.tables[name] for name in names if len(self.tables.get(name, ()))), None)
        return None if table is None else self.split_keys(table)

    def split_keys(self, table: pd.DataFrame) -> TimeIndexedTable:
        """Return `table`, which starts with the time column and any series column, in parts."""
        series = table.iloc[:, 1].to_numpy(object) if self.has_series else np.full(len(table), "")
        return TimeIndexedTable(
            table.iloc[:, 0].to_numpy(), series, table.iloc[:, 1 + self.has_series :]
        )

    @property
    def measured(self) -> TimeIndexedTable | None:
        """The observed or simulated data."""
        return self.find_table("measured", "data")

    @property
    def observations(self) -> TimeIndexedTable | None:
        """The predicted observations, with the default quantiles."""
        return self.find_table("observation_bands", "observations")

    @property
    def states(self) -> TimeIndexedTable | None:
        """The table of state quantiles (smoothed, filtered or predicted), or else of means."""
        return self.find_table(*_QUANTILE_TABLES, "states")

    @cached_property
    def edges(self) -> pd.DataFrame:
        """The unknown edges, in descending order of probability.

        The columns are `source`, `target`, the more probable `sign`, the probability of `presence`
        (0 or 1 in a fit) and `undecided`. A posterior also has the probabilities "-1", "0" and "1".
        """
        if "edge_table" in self.tables:
            table = self.tables["edge_table"]
            table = table.assign(
                sign=np.where(table["1"] >= table["-1"], 1, -1),
                presence=table["1"] + table["-1"],
                undecided=table[["-1", "0", "1"]].max(axis=1) < EDGE_DECISION_THRESHOLD,
            )
        else:
            signs, undecided = self.summary.get("edges", {}), set(self.summary.get("undecided", ()))
            network = self.model.network if isinstance(self.model, BooleanModel) else None
            genes = set(network.genes if network else ())
            table = pd.DataFrame(
                [_split_edge_name(name, genes) for name in signs], columns=["source", "target"]
            )
            table["sign"] = np.array(list(signs.values()), int)
            table["presence"] = table["sign"].abs().astype(float)
            table["undecided"] = np.array([name in undecided for name in signs], bool)
        order = np.lexsort((table["undecided"] == (table["presence"] > 0.5), -table["presence"]))
        return table.iloc[order]


def select_names(requested: NameSelection, names: Sequence[str], noun: str) -> list[str]:
    """Return the `requested` names, or all `names` for None. `noun` describes them in errors."""
    if requested is None:
        return list(names)
    is_collection = isinstance(requested, Iterable) and not isinstance(requested, str)
    selected = [str(name) for name in (requested if is_collection else [requested])]
    for name in selected or [""]:
        if name not in names:
            raise InputError(
                f"There is no {noun} '{name}' to plot. {format_suggestion(name, names)}"
            )
    return selected


def format_time(time: Any) -> str:
    """Return a date in ISO format without a zero time of day, or a number to seven digits."""
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "auto")).replace("T", " ")
    return f"{time:.7g}"


def _split_edge_name(edge: str, genes: set[str]) -> tuple[str, str]:
    """Return the source and target of "source -> target", where gene names may contain arrows."""
    parts = edge.split(" -> ")
    if len(parts) == 2:
        return parts[0], parts[1]
    splits = (
        (" -> ".join(parts[:index]), " -> ".join(parts[index:])) for index in range(1, len(parts))
    )
    return next(split for split in splits if genes.issuperset(split))
