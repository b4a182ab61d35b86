"""The computation of `ensemble`: a weighted average of backtests, scored as they are."""

from collections.abc import Sequence
from functools import reduce
from typing import cast

import numpy as np
import pandas as pd

from polyfilter.api.arguments import OutputArguments, RunArguments, validate_count, validate_seed
from polyfilter.api.backtest_fields import collect_backtest_fields
from polyfilter.api.forecasting import TimeArgument, choose_quantile_levels, format_levels
from polyfilter.api.result_combination import combine_results
from polyfilter.api.results import (
    BacktestResult,
    EnsembleResult,
    Result,
)
from polyfilter.arrays import BoolArray, FloatArray
from polyfilter.errors import InputError
from polyfilter.forecasting.forecast_rows import KEY_COLUMNS
from polyfilter.forecasting.hubverse import parse_hub_target
from polyfilter.forecasting.quantile_levels import LevelArguments, list_quantile_names
from polyfilter.io.files import FilePath
from polyfilter.io.model_values import parse_time
from polyfilter.scoring import ensembles, score_tables
from polyfilter.scoring.rules import GRID_LEVELS
from polyfilter.scoring.score_tables import BASELINE_SCORE_NAMES, GRID_NAMES, TASK_COLUMNS


def run_ensemble(
    sources: Sequence[FilePath | Result],
    start: TimeArgument | None,
    quantiles: LevelArguments | None,
    target: str | None,
    run_arguments: RunArguments,
    output: OutputArguments,
) -> EnsembleResult:
    """Combine the backtests in `sources`, and save the result in any output directory."""
    levels = choose_quantile_levels(quantiles, target)
    validate_count("threads", run_arguments.threads)
    seed = validate_seed(run_arguments.seed)
    settings = {
        "start": None if start is None else str(start),
        "quantiles": format_levels(levels, quantiles),
        "target": target,
    }

    def combine(results: dict[str, Result]) -> EnsembleResult:
        """Return the ensemble of `results`, or raise `InputError` unless all are backtests."""
        for name, result in results.items():
            if not isinstance(result, BacktestResult):
                raise InputError(f"{name} is a result of {result.verb}. Give results of backtest.")
        members = cast(dict[str, BacktestResult], results)
        return _combine_members(members, start, levels, target, seed)

    return combine_results(EnsembleResult, sources, "backtest", settings, output, combine)


def _combine_members(
    members: dict[str, BacktestResult],
    start: TimeArgument | None,
    levels: Sequence[float],
    target_text: str | None,
    seed: int | None,
) -> EnsembleResult:
    """Return the ensemble of the forecasts that all `members` have, from the origin `start`."""
    first = next(iter(members.values()))
    tasks = find_shared_tasks(members)
    names = list_quantile_names(sorted({*levels, *GRID_LEVELS}))
    quantiles = np.array([_select_quantiles(*item, tasks, names) for item in members.items()])
    grid_quantiles = quantiles[..., list(map(names.index, GRID_NAMES))]
    weights = ensembles.compute_task_weights(tasks, grid_quantiles, first.reports)
    warnings = [
        f"{name}: {omitted_count:,} forecasts are omitted, because another member lacks them."
        for name, member in members.items()
        if (omitted_count := len(member.scores) - len(tasks))
    ]
    is_kept = _find_origins_from(tasks, start)
    tasks, weights = tasks[is_kept].reset_index(drop=True), weights[:, is_kept]
    averaged = ensembles.average_quantiles(quantiles[:, is_kept], weights)
    distributions = pd.concat([tasks, pd.DataFrame(averaged, columns=names)], axis=1)
    reference = tasks.merge(first.scores, on=TASK_COLUMNS)
    observed, baseline = (
        reference["observed"].to_numpy(),
        reference[BASELINE_SCORE_NAMES].to_numpy(),
    )
    scores = score_tables.tabulate_scores(distributions, observed, baseline)
    member_scores = {
        name: scores.assign(wis=score_tables.compute_hub_wis(grid[is_kept], observed))
        for name, grid in zip(members, grid_quantiles, strict=True)
    }
    weight_tables = (
        tasks[["origin", "variable"]].assign(member=name, weight=member_weights).drop_duplicates()
        for name, member_weights in zip(members, weights, strict=True)
    )
    target = None
    if target_text is not None:
        variables, has_dates = list(tasks["variable"].unique()), tasks["time"].dtype.kind == "M"
        target = parse_hub_target(target_text, variables, has_dates)
    return EnsembleResult(
        **collect_backtest_fields(distributions, scores, levels, target, warnings),
        seed=first.seed if seed is None else seed,
        horizon=min(member.horizon for member in members.values()),
        reports=first.reports,
        observed=first.observed,
        members={
            name: score_tables.summarise_scores(table)["relative_wis"]
            for name, table in member_scores.items()
        },
        weights=pd.concat(weight_tables, ignore_index=True),
    )


def find_shared_tasks(members: dict[str, BacktestResult]) -> pd.DataFrame:
    """Return the `TASK_COLUMNS` of the forecasts that all `members` made from the same data."""
    tables = [member.scores[TASK_COLUMNS] for member in members.values()]
    has_same_types = len({table["time"].dtype.kind == "M" for table in tables}) == 1
    if not has_same_types or (tasks := reduce(pd.DataFrame.merge, tables)).empty:
        raise InputError(
            f"{', '.join(members)} have no forecast in common. Run each backtest on the same data, "
            "with the same origins and observed columns."
        )
    first_name, first = next(iter(members.items()))
    for name, member in members.items():
        pairs = first.reports.merge(member.reports, on=["origin", *KEY_COLUMNS])
        if (pairs["observed_x"] != pairs["observed_y"]).any():
            raise InputError(
                f"{name} and {first_name} are backtests of different data. Run both on the same."
            )
    return tasks


def _select_quantiles(
    name: str, member: BacktestResult, tasks: pd.DataFrame, quantile_names: list[str]
) -> FloatArray:
    """Return the quantiles (tasks, `quantile_names`) of `member`, which is called `name`."""
    for missing in (heading for heading in quantile_names if heading not in member.distributions):
        raise InputError(
            f"--quantiles: {name} has no {missing}. Use multiples of 0.005, or give the same "
            "--quantiles to each backtest."
        )
    return tasks.merge(member.distributions, on=TASK_COLUMNS)[quantile_names].to_numpy()


def _find_origins_from(tasks: pd.DataFrame, start: TimeArgument | None) -> BoolArray:
    """Return whether the origin of each of `tasks` is at or after `start`."""
    if start is None:
        return np.ones(len(tasks), bool)
    label, origins = parse_time(start), tasks["origin"]
    if isinstance(label, float) == (origins.dtype.kind == "M") or origins.max() < label:
        raise InputError(f"--start: give an origin up to {origins.max()}; got {start}.")
    return (origins >= label).to_numpy()
