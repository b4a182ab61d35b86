"""The computation of `backtest`: forecasts from each origin, as a resumable job, and scores."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import date
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from polyfilter import poly
from polyfilter.api.arguments import VerbRequest, validate_count
from polyfilter.api.backtest_fields import collect_backtest_fields
from polyfilter.api.backtest_origins import build_origin_schedule, find_vintage_files
from polyfilter.api.forecasting import (
    TimeArgument,
    choose_quantile_levels,
    format_levels,
    list_observed_columns,
)
from polyfilter.api.pipeline import LoadedInputs, execute_request
from polyfilter.api.results import BacktestResult
from polyfilter.api.sources import read_model_columns
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.execution.jobs import Job, StateCallback
from polyfilter.forecasting.forecast_rows import KEY_COLUMNS, standardise_keys
from polyfilter.forecasting.hubverse import parse_hub_target
from polyfilter.forecasting.quantile_levels import LevelArguments
from polyfilter.io.files import read_bytes
from polyfilter.io.grid import MAX_MEGABYTES
from polyfilter.io.tables import TableSource
from polyfilter.memory import require_memory
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.model import StateSpaceModel
from polyfilter.protocols.options import DEFAULT_HORIZON
from polyfilter.scoring import rolling_forecasts, score_tables
from polyfilter.scoring.origins import round_times, tabulate_values
from polyfilter.scoring.rolling_forecasts import OriginRecord, RollingForecaster
from polyfilter.scoring.rules import GRID_LEVELS
from polyfilter.storage.continuation import deserialise_continuation, serialise_continuation

_BYTES_PER_QUANTILE = 60


@dataclass(frozen=True)
class BacktestArguments:
    """The options of `backtest`, as they were given."""

    horizon: int | None
    truth: TableSource | None
    start: TimeArgument | None
    every: int
    quantiles: LevelArguments | None
    target: str | None


def run_backtest(request: VerbRequest, arguments: BacktestArguments) -> BacktestResult:
    """Forecast from each origin of the data of `request`, and score the forecasts."""
    horizon = validate_count("horizon", arguments.horizon) or DEFAULT_HORIZON
    stride = validate_count("every", arguments.every) or 1
    levels = choose_quantile_levels(arguments.quantiles, arguments.target)
    all_levels = tuple(sorted({*levels, *GRID_LEVELS}))
    if (given_source := request.inputs.data) is None:
        raise InputError("backtest needs data: a table, or a directory of vintages.")
    vintage_files = find_vintage_files(given_source)
    source = vintage_files[max(vintage_files)] if vintage_files else given_source

    def compute(inputs: LoadedInputs, run: RunContext) -> BacktestResult:
        """Run the backtest on the loaded inputs, and return it as a `BacktestResult`."""
        family, data, variables, target = (
            inputs.family,
            inputs.data,
            list_observed_columns(inputs),
            None,
        )
        assert data is not None
        if arguments.target is not None:
            target = parse_hub_target(arguments.target, variables, data.origin is not None)
        observed = tabulate_values(_load_truth(inputs, arguments.truth), variables)
        schedule = build_origin_schedule(
            family, source, vintage_files, arguments.start, stride, variables
        )
        task_count = len(schedule.labels) * horizon * len(data.series) * len(variables)
        byte_count = float(_BYTES_PER_QUANTILE * task_count * len(all_levels))
        require_memory(byte_count, "This backtest", "Shorten --horizon, or raise --every.")

        def bind_model(rows: Dataset, previous: Continuation | None) -> StateSpaceModel[Any]:
            """Return the model over `rows`, which continue those of `previous`."""
            return replace(inputs, data=rows, previous=previous).bind_model()

        forecaster = RollingForecaster(
            schedule, bind_model, horizon, all_levels, run.copy_without_checkpoint()
        )
        records, latest = _run_origins(forecaster, run)
        distributions = score_tables.tabulate_distributions(records, schedule.labels, all_levels)
        if distributions.empty:
            raise InputError(
                f"{data.source}: no observation is forecast. {' '.join(records[-1]['warnings'])}"
            )
        if arguments.truth is None and Capability.RIGHT_TRUNCATION in family.capabilities:
            assert latest is not None
            observed = _drop_incomplete_values(observed, inputs, latest, forecaster.run)
        values = score_tables.match_observed_values(distributions, observed)
        baseline = np.concatenate([record["baseline_quantiles"] for record in records])
        baseline_scores = score_tables.compute_scores(baseline, values)
        scores = score_tables.tabulate_scores(distributions, values, baseline_scores)
        warnings = rolling_forecasts.summarise_warnings(records, schedule.labels)
        return BacktestResult(
            **collect_backtest_fields(distributions, scores, levels, target, warnings),
            seed=run.seed,
            horizon=horizon,
            reports=score_tables.tabulate_reports(schedule, variables, scores["time"].min()),
            observed=observed,
            model=family.definition,
        )

    settings = vars(arguments) | {
        "start": None if arguments.start is None else str(arguments.start),
        "quantiles": format_levels(levels, arguments.quantiles),
        "vintages": _compute_vintages_digest(vintage_files),
    }
    request = replace(request, inputs=replace(request.inputs, data=source))
    return execute_request(BacktestResult, request, settings, compute)


def _load_truth(inputs: LoadedInputs, source: TableSource | None) -> Dataset:
    """Return the values to score against: those in `source`, or else the latest data."""
    assert inputs.data is not None
    if source is None:
        return inputs.data
    truth = read_model_columns(inputs.family, source)
    if (truth.origin is None) != (inputs.data.origin is None):
        name = source if isinstance(source, str | PathLike) else "the table"
        raise InputError(f"--truth: only one of {name} and the data has dates. Use the same kind.")
    return truth


def _drop_incomplete_values(
    observed: pd.DataFrame, inputs: LoadedInputs, latest: Continuation, run: RunContext
) -> pd.DataFrame:
    """Return `observed` without the values that are in the nowcast of the data of `inputs`.

    `latest` supplies the parameters, on which completeness may depend.
    """
    data = inputs.data
    assert data is not None
    nowcast = inputs.tabulate_nowcast(replace(latest, data=data), run)
    if nowcast is None:
        raise InputError(
            f"{data.source}: the data are impossible under the model, so their completeness is "
            "unknown. Give final values with --truth."
        )
    keys = standardise_keys(nowcast, data, [])
    keys["variable"] = nowcast.iloc[:, 1 + bool(data.series_column)]
    keys["time"] = round_times(keys["time"].to_numpy())
    matches = observed.merge(keys, "left", KEY_COLUMNS, indicator=True)
    complete: pd.DataFrame = observed[matches["_merge"].to_numpy() != "both"]
    return complete.reset_index(drop=True)


def _compute_vintages_digest(vintage_files: Mapping[date, Path]) -> str | None:
    """Return the SHA-256 of the dates and contents of `vintage_files`, or None without any."""
    hasher = hashlib.sha256()
    for version, path in vintage_files.items():
        hasher.update(version.isoformat().encode() + read_bytes(path, MAX_MEGABYTES))
    return hasher.hexdigest() if vintage_files else None


def _run_origins(
    forecaster: RollingForecaster, run: RunContext
) -> tuple[list[OriginRecord], Continuation | None]:
    """Run the machine of `forecaster` as a job that is checkpointed between origins.

    Return the origins' records, and the continuation after the last origin.
    """
    machine = forecaster.build_machine()

    def convert_state(state: poly.State, convert: Callable[[Any], Any]) -> poly.State:
        """Return `state` with `convert` applied to its continuations, and without its rows."""
        names = rolling_forecasts.CONTINUATION_FIELDS
        return (
            state | {name: state[name] and convert(state[name]) for name in names} | {"rows": None}
        )

    def advance(stored: poly.State, callback: StateCallback) -> Any:
        """Run from the `stored` state, and pass each later state to `callback` in that form."""
        state = convert_state(stored, deserialise_continuation)
        state = poly.run(
            machine, state, lambda state: callback(convert_state(state, serialise_continuation))
        )
        return {
            "records": state["records"],
            "latest": convert_state(state, serialise_continuation)["latest"],
        }

    state, origin_count = rolling_forecasts.create_backtest_state(), len(forecaster.schedule.labels)
    job = Job("backtest", advance, state, origin_count, label="forecasting from each origin")
    output = run.run_jobs([job], inline=True)[0]
    return output["records"], output["latest"] and deserialise_continuation(output["latest"])
