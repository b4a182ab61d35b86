"""The computation of `compare`: a ranking of results of the same data."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

import numpy as np
import pandas as pd

from polyfilter.api.arguments import OutputArguments, RunArguments, validate_count, validate_seed
from polyfilter.api.ensembling import find_shared_tasks
from polyfilter.api.result_combination import combine_results
from polyfilter.api.results import (
    BacktestResult,
    CompareResult,
    FilterResult,
    FitResult,
    Result,
    SampleResult,
)
from polyfilter.api.sources import load_family
from polyfilter.errors import InputError
from polyfilter.io.files import FilePath
from polyfilter.scoring.one_step_predictions import score_predictions, select_measured_rows
from polyfilter.scoring.score_tables import TASK_COLUMNS, summarise_scores

type _Inference = FilterResult | FitResult | SampleResult

_COLUMNS = [
    *("parameters", "log_likelihood", "aic", "bic", "log_evidence", "standard_error"),
    *("wis", "coverage_95"),
]
# The factor that converts each criterion to minus a log-weight, in order of preference.
_LOSS_FACTORS = {"log_evidence": -1.0, "aic": 0.5}
_TIE_STANDARD_ERRORS = 2.0


def run_compare(
    sources: Sequence[FilePath | Result], run_arguments: RunArguments, output: OutputArguments
) -> CompareResult:
    """Rank the results in `sources`, and save the ranking in any output directory."""
    validate_count("threads", run_arguments.threads)
    rank = partial(_rank_results, validate_seed(run_arguments.seed))
    return combine_results(CompareResult, sources, "result", {}, output, rank)


def _rank_results(seed: int | None, results: dict[str, Result]) -> CompareResult:
    """Return the comparison of `results`, which are all backtests or all inferences."""
    first = next(iter(results.values()))
    kind = BacktestResult if isinstance(first, BacktestResult) else _Inference.__value__
    for name, result in results.items():
        if not isinstance(result, kind):
            raise InputError(
                f"{name} is a result of {result.verb}. Give results of filter, fit and sample, or "
                "only results of backtest."
            )
    benchmark, warnings = None, []
    if isinstance(first, BacktestResult):
        table, criterion = _score_backtests(cast(dict[str, BacktestResult], results)), "wis"
    else:
        inferences = cast(dict[str, _Inference], results)
        table = _score_inferences(inferences)
        criterion = _choose_criterion(table)
        best_name = table["log_likelihood"].fillna(-math.inf).idxmax()
        benchmark = inferences[str(best_name)].benchmark
        warnings = _list_result_warnings(inferences)
    table = _sort_by_criterion(table, criterion)
    return CompareResult(
        seed=cast(_Inference, first).seed if seed is None else seed,
        criterion=criterion,
        ranking=list(table.index),
        models={
            str(name): {str(key): value for key, value in row.items()}
            for name, row in table.to_dict("index").items()
        },
        benchmark_log_likelihood=benchmark.log_likelihood if benchmark else None,
        comparison=table.reset_index(names="model"),
        warnings=warnings + _list_tie_warnings(table, criterion),
    )


def _score_backtests(backtests: dict[str, BacktestResult]) -> pd.DataFrame:
    """Return the mean scores of `backtests`, over the forecasts that all of them made."""
    tasks = find_shared_tasks(backtests)
    scores = [tasks.merge(result.scores, on=TASK_COLUMNS) for result in backtests.values()]
    table = pd.DataFrame(map(summarise_scores, scores), index=list(backtests))
    if table["wis"].isna().any():
        raise InputError(f"{', '.join(backtests)} have no scored forecast in common.")
    return table[["wis", "relative_wis", "crps", "coverage_95"]].astype(float)


def _score_inferences(results: dict[str, _Inference]) -> pd.DataFrame:
    """Return the `_COLUMNS` of `results`, or raise `InputError` unless they have the same data."""
    (first_name, first), *others = results.items()
    measurements = _list_measurements(first)
    for name, result in others:
        if difference := _describe_difference(measurements, _list_measurements(result)):
            raise InputError(
                f"{first_name} and {name} are results of different data: {difference}. Likelihoods "
                "are comparable only over the same measurements."
            )
    table = pd.DataFrame(map(_score_inference, results.values()), index=list(results))
    table = table.reindex(columns=_COLUMNS).astype(float)
    table["aic"] = 2 * (table["parameters"] - table["log_likelihood"])
    table["bic"] = table["parameters"] * math.log(max(len(measurements), 1))
    table["bic"] -= 2 * table["log_likelihood"]
    return table.astype({"parameters": int})


def _score_inference(result: _Inference) -> dict[str, float | None]:
    """Return the number of unknowns, and any maximum log-likelihood, evidence and scores."""
    model_state = result.continuation.model_state if result.continuation else {}
    posterior, count = model_state.get("posterior"), _count_unknowns(result)
    scores: dict[str, float | None] = {"parameters": count}
    if isinstance(result, SampleResult):
        scores |= {"log_evidence": result.log_evidence, "standard_error": result.log_evidence_error}
    elif isinstance(result, FilterResult):
        scores["standard_error"] = result.standard_error
        # A filter that integrates over all the unknowns computes the evidence.
        if count == (len(result.parameters) if posterior else 0):
            scores["log_evidence"] = result.log_likelihood
    if isinstance(posterior, Mapping) and "log_likelihoods" in posterior:
        # Under a normal posterior, the mean lies half a nat per unknown below the maximum.
        scores["log_likelihood"] = float(np.mean(posterior["log_likelihoods"])) + count / 2
    elif not isinstance(result, SampleResult):
        scores["log_likelihood"] = result.log_likelihood
    if result.observations is not None and scores.get("log_likelihood") != -math.inf:
        rows = select_measured_rows(result.observations)
        scores |= score_predictions(rows) if len(rows) else {}
    return scores


def _count_unknowns(result: _Inference) -> int:
    """Return how many values were estimated for `result`, or are unknown in its model."""
    names = set(result.parameters)
    if isinstance(result, FitResult | SampleResult):
        names.update(result.edges)
    elif continuation := result.continuation:
        names.update(continuation.model_state.get("fitted", ()))
        if result.model is not None:
            arguments = continuation.data, continuation.assignments
            names.update(load_family(result.model).describe_model(*arguments).unknowns)
    return len(names)


def _list_measurements(result: _Inference) -> pd.DataFrame:
    """Return the variable, series, time and value of each measurement, in sorted order."""
    table, states = cast(pd.DataFrame, result.measured), result.states
    key_count = 1 + (states.shape[1] > 1 and not pd.api.types.is_numeric_dtype(states.iloc[:, 1]))
    values = table.iloc[:, key_count:]
    if result.observations is not None and len(result.observations):
        # The other columns are inputs, in which models may differ.
        values = values.loc[:, values.columns.isin(result.observations.iloc[:, key_count])]
    rows, columns = np.nonzero(values.notna().to_numpy())
    labels = table.iloc[:, 1] if key_count > 1 else pd.Series("", table.index)
    measurements = pd.DataFrame(
        {
            "variable": values.columns.to_numpy()[columns],
            "series": labels.to_numpy()[rows] if labels.nunique() > 1 else "",
            "time": table.iloc[:, 0].to_numpy()[rows],
            "value": values.to_numpy(float)[rows, columns],
        }
    )
    return measurements.sort_values(list(measurements.columns), ignore_index=True)


def _describe_difference(first: pd.DataFrame, second: pd.DataFrame) -> str:
    """Return how two tables of measurements differ, or "" if they are equal."""
    if unshared := sorted(set(first["variable"]) ^ set(second["variable"])):
        return f"only one observes '{unshared[0]}'"
    if len(first) != len(second):
        return f"they have {len(first):,} and {len(second):,} values"
    for name, plural in ("series", "series"), ("time", "times"), ("value", "values"):
        if first[name].tolist() != second[name].tolist():
            return f"their {plural} differ"
    return ""


def _choose_criterion(table: pd.DataFrame) -> str:
    """Return the first criterion that every model of `table` has, and one has a finite value of."""
    for criterion in _LOSS_FACTORS:
        if table[criterion].notna().all():
            if not np.isfinite(table[criterion]).any():
                raise InputError("Every model has a likelihood of zero, so there is no ranking.")
            return criterion
    name = table.index[table["aic"].isna()][0]
    raise InputError(
        f"{name} has no maximum likelihood, and not every result has a log-evidence. Run fit on "
        "every model, or sample --method smc."
    )


def _sort_by_criterion(table: pd.DataFrame, criterion: str) -> pd.DataFrame:
    """Return `table` with the best model first, its `difference` from that, and any `weight`."""
    factor = _LOSS_FACTORS.get(criterion)
    losses = table[criterion] * math.copysign(1.0, factor or 1.0)
    table = table.assign(difference=losses - losses.min()).sort_values("difference", kind="stable")
    if factor is None:
        return table
    weights = np.exp(-abs(factor) * table["difference"])
    return table.assign(weight=weights / weights.sum())


def _list_result_warnings(results: dict[str, _Inference]) -> list[str]:
    """Return a warning for each result whose own numbers are provisional."""
    return [
        f"{name} has {problem}, so its rank may be wrong."
        for name, result in results.items()
        for problem, applies in (
            ("not converged", result.summary.get("converged") is False),
            ("an approximate likelihood", result.summary.get("approximate")),
        )
        if applies
    ]


def _list_tie_warnings(table: pd.DataFrame, criterion: str) -> list[str]:
    """Return a warning if the Monte Carlo error could reverse the first two rows of `table`."""
    if criterion not in _LOSS_FACTORS:
        return []
    error = math.hypot(*table["standard_error"].iloc[:2].fillna(0.0))
    lead = abs(_LOSS_FACTORS[criterion]) * table["difference"].iloc[1]
    warning = (
        f"{table.index[0]} leads {table.index[1]} by {lead:.2g} nats, with a Monte Carlo standard "
        f"error of {error:.2g}, so their order is uncertain."
    )
    return [warning] * bool(lead < _TIE_STANDARD_ERRORS * error)
