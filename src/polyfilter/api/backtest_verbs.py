"""The verbs that score forecasts. `polyfilter.api.verbs` describes their shared options."""

from __future__ import annotations

lazy from collections.abc import Sequence
lazy from concurrent.futures import Executor

# The command line reads these signatures, and `--help` must not wait for pandas and Numba.
lazy from polyfilter.api.arguments import (
    AssignmentArguments,
    FilterArguments,
    InputArguments,
    OutputArguments,
    RunArguments,
    VerbRequest,
)
lazy from polyfilter.api.backtesting import BacktestArguments, run_backtest
lazy from polyfilter.api.ensembling import run_ensemble
lazy from polyfilter.api.forecasting import TimeArgument
lazy from polyfilter.api.results import BacktestResult, EnsembleResult, Result
lazy from polyfilter.api.sources import ModelSource
lazy from polyfilter.execution.context import ProgressCallback
lazy from polyfilter.forecasting.quantile_levels import LevelArguments
lazy from polyfilter.io.files import FilePath
lazy from polyfilter.io.tables import TableSource
lazy from polyfilter.protocols.boxes import Assembly


def backtest(
    model: ModelSource,
    data: TableSource,
    *,
    horizon: int | None = None,
    truth: TableSource | None = None,
    start: TimeArgument | None = None,
    every: int = 1,
    quantiles: LevelArguments | None = None,
    target: str | None = None,
    filter: str | Assembly = "auto",
    particles: int | None = None,
    resampling: str | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    scheduler: str | None = None,
    out: FilePath | None = None,
    resume: bool = False,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> BacktestResult:
    """Forecast from each past date of `data`, and score against a persistence baseline.

    `data` is a table, or a directory of vintages that are named by date. The origins are `every`
    rows or vintages apart, from the time `start`. Each forecast covers `horizon` reporting
    intervals, and is scored against the table `truth`: by default, the latest data.

    `quantiles` and `target` are as in `forecast`. `resume` continues from the checkpoint in `out`.
    `filter`, `particles`, `resampling`, `set`, `seed`, `threads`, `device`, `executor`,
    `scheduler`, `force`, `report` and `progress` are described in `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, data, set),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress, executor, scheduler, bool(resume), device),
        FilterArguments(filter, particles, resampling),
    )
    return run_backtest(request, BacktestArguments(horizon, truth, start, every, quantiles, target))


def ensemble(
    results: Sequence[FilePath | Result],
    *,
    start: TimeArgument | None = None,
    quantiles: LevelArguments | None = None,
    target: str | None = None,
    seed: int | None = None,
    threads: int | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
) -> EnsembleResult:
    """Average the forecasts of several backtests, weighted by their past scores.

    `results` are backtests of the same data, or their directories. The result has the origins from
    `start` on, and earlier ones only determine weights. `quantiles` and `target` are as in
    `forecast`. `seed`, `threads`, `out`, `force` and `report` are described in
    `polyfilter.api.verbs`; nothing here is random.
    """
    output = OutputArguments(out, force, report)
    return run_ensemble(results, start, quantiles, target, RunArguments(seed, threads), output)
