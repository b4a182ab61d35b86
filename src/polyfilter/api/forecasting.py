"""The computation of `forecast`: the prediction, and the tables that derive from its paths."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, cast

import numpy as np
import pandas as pd

from polyfilter.api.arguments import (
    AssignmentArguments,
    VerbRequest,
    parse_assignments,
    validate_count,
)
from polyfilter.api.operations import collect_state_fields
from polyfilter.api.pipeline import LoadedInputs, execute_request
from polyfilter.api.results import ForecastResult
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.forecasting import hubverse, path_summaries
from polyfilter.forecasting.forecast_rows import align_series_ends, build_forecast_rows
from polyfilter.forecasting.quantile_levels import (
    HUB_LEVELS,
    LevelArguments,
    list_quantile_names,
    parse_quantile_levels,
    select_quantile_columns,
)
from polyfilter.io.model_values import parse_time
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.forecast_samples import ForecastSamples
from polyfilter.protocols.model import NowcastingFamily
from polyfilter.protocols.options import DEFAULT_HORIZON, ForecastOptions
from polyfilter.protocols.outputs import Forecast

type ThresholdArguments = Mapping[str, float | Iterable[float]] | str | Iterable[str]
type TimeArgument = str | float | date

MAX_PATH_COUNT, MAX_THRESHOLD_COUNT = 100_000, 1_000


@dataclass(frozen=True)
class ForecastProducts:
    """The options of `forecast` that select its tables, as they were given."""

    quantiles: LevelArguments | None
    paths: int | None
    threshold: ThresholdArguments | None
    since: TimeArgument | None
    target: str | None


def run_forecast(
    request: VerbRequest,
    horizon: int | None,
    change: AssignmentArguments | None,
    products: ForecastProducts,
) -> ForecastResult:
    """Predict `horizon` intervals past the data, under the values in `change`."""
    interval_count = validate_count("horizon", horizon) or DEFAULT_HORIZON
    changes, thresholds = (
        parse_assignments(change, "--change"),
        _parse_thresholds(products.threshold),
    )
    path_count = validate_count("paths", products.paths) or 0
    if path_count > MAX_PATH_COUNT:
        raise InputError(f"paths must be at most {MAX_PATH_COUNT:,}; got {path_count:,}.")
    levels = choose_quantile_levels(products.quantiles, products.target)
    all_levels = tuple(sorted({*levels, *QUANTILE_LEVELS}))

    def compute(inputs: LoadedInputs, run: RunContext) -> ForecastResult:
        """Forecast from the loaded inputs, and return the predictions as a `ForecastResult`."""
        data, target = inputs.data, None
        assert data is not None
        since = None if products.since is None else convert_time(products.since, data, "--since")
        if products.target is not None:
            variables = list_observed_columns(inputs)
            target = hubverse.parse_hub_target(products.target, variables, data.origin is not None)
            inputs = replace(inputs, data=align_series_ends(data))
        options = ForecastOptions(
            interval_count,
            changes,
            inputs.inherit_replicate_count(1),
            None if all_levels == QUANTILE_LEVELS else all_levels,
            path_count,
            tuple(thresholds),
            needs_paths=bool(path_count or thresholds) or since is not None,
        )
        forecast = inputs.bind_model().forecast_states(options, run)
        fields: dict[str, Any] = collect_state_fields(forecast, run)
        fields["nowcast"] = inputs.tabulate_nowcast(forecast.continuation, run)
        fields |= _select_levels(forecast, all_levels, levels)
        if samples := forecast.samples:
            final_samples = samples
            if since is not None and Capability.RIGHT_TRUNCATION in inputs.family.capabilities:
                assert forecast.continuation is not None
                family = cast(NowcastingFamily, inputs.family)
                final_samples = family.simulate_final_values(forecast.continuation, options, run)
            fields |= _summarise_paths(final_samples, data, since, levels)
            if path_count:
                fields["paths"] = path_summaries.tabulate_paths(samples, path_count)
            if thresholds:
                fields["exceedance"] = path_summaries.tabulate_exceedance(samples, thresholds)
        if target:
            names = list_quantile_names(levels)
            rows = build_forecast_rows(fields["observations"], fields["states"], data, names)
            outputs = [hubverse.build_quantile_output(rows.assign(origin=0), target, levels)]
            if samples and path_count:
                outputs.append(hubverse.build_sample_output(samples, data, target, path_count))
            fields["hubverse"] = pd.concat(outputs, ignore_index=True)
        return ForecastResult(
            **fields,
            horizon=interval_count,
            members=forecast.draw_count,
            change=changes,
            past_states=forecast.past_states,
            past_observations=forecast.past_observations,
        )

    settings = {"horizon": horizon, "from": request.inputs.previous_result, "change": change}
    given = vars(products) | {"quantiles": format_levels(levels, products.quantiles)}
    given |= {"threshold": {name: str(values) for name, values in thresholds.items()} or None}
    settings |= {
        name: str(value) if isinstance(value, date) else value
        for name, value in given.items()
        if value is not None
    }
    return execute_request(ForecastResult, request, settings, compute)


def choose_quantile_levels(
    quantiles: LevelArguments | None, target: str | None
) -> tuple[float, ...]:
    """Return the levels in `quantiles`. By default they are a hub's if there is a `target`."""
    if quantiles is not None:
        return parse_quantile_levels(quantiles)
    return QUANTILE_LEVELS if target is None else HUB_LEVELS


def format_levels(levels: Sequence[float], quantiles: LevelArguments | None) -> str | None:
    """Return `levels` as text for a result's provenance, or None if `quantiles` is not given."""
    return None if quantiles is None else ",".join(map(str, levels))


def convert_time(argument: TimeArgument, data: Dataset, option: str) -> float:
    """Return the time in `data` of a row that is labelled `argument`, the value of `option`."""
    example = data.format_time(data.series[0].times[-1])
    message = (
        f"{option}: give a time like those of {data.source}, such as {example}; "
        f"got {str(argument)!r:.60}."
    )
    try:
        label = parse_time(argument)
    except InputError:
        raise InputError(message) from None
    if isinstance(label, float) != (data.origin is None):
        raise InputError(message)
    if data.numbering is not None:
        return float(data.numbering.to_times(np.array([label]))[0])
    if isinstance(label, float):
        return label
    labelled = replace(data, origin=label, period=None)
    return float(data.convert_times(np.zeros(1), labelled)[0])


def _parse_thresholds(arguments: ThresholdArguments | None) -> dict[str, list[float]]:
    """Return the thresholds of each variable, from a mapping or from NAME=VALUE strings."""
    pairs: list[tuple[str, Any]] = []
    if isinstance(arguments, Mapping):
        for name, values in arguments.items():
            pairs += [(name, value) for value in _list_items(values)]
    elif arguments is not None:
        for text in map(str, _list_items(arguments)):
            name, _, value = text.rpartition("=")
            if not name.strip():
                raise InputError(f"--threshold {text:.60}: write NAME=VALUE, as in cases=100.")
            pairs.append((name.strip(), value))
    if len(pairs) > MAX_THRESHOLD_COUNT:
        raise InputError(f"--threshold: give at most {MAX_THRESHOLD_COUNT:,}; got {len(pairs):,}.")
    thresholds: dict[str, list[float]] = {}
    for name, value in pairs:
        thresholds.setdefault(name, []).append(
            parse_assignments({name: value}, "--threshold")[name]
        )
    return thresholds


def _list_items(value: object) -> list[Any]:
    """Return the items of a collection, or a string or scalar `value` as the only item."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _select_levels(
    forecast: Forecast, all_levels: Sequence[float], levels: Sequence[float]
) -> dict[str, pd.DataFrame]:
    """Return the quantile tables at `levels`, and the default levels for plots if they lack any."""
    tables = {}
    for name, band_name in (
        ("observations", "observation_bands"),
        ("predicted_quantiles", "state_bands"),
    ):
        if (table := getattr(forecast.tables, name)) is not None:
            tables[name] = select_quantile_columns(table, all_levels, levels)
            if len(levels) < len(all_levels):
                tables[band_name] = select_quantile_columns(table, all_levels, QUANTILE_LEVELS)
    return tables


def _summarise_paths(
    samples: ForecastSamples, data: Dataset, since: float | None, levels: Sequence[float]
) -> dict[str, pd.DataFrame | None]:
    """Return the tables of totals and peaks, unless no observation is forecast."""
    paths, future = path_summaries.list_observed_paths(samples, data, since), samples.future
    if not paths:
        return {}
    return {
        "series_totals": path_summaries.tabulate_series_totals(paths, future, levels),
        "horizon_totals": path_summaries.tabulate_reductions(paths, np.add, future, levels),
        "peaks": path_summaries.tabulate_reductions(paths, np.maximum, future, levels),
        "peak_times": path_summaries.tabulate_peak_times(paths, future),
    }


def list_observed_columns(inputs: LoadedInputs) -> list[str]:
    """Return the columns of the data that the model predicts, which excludes its inputs."""
    assert inputs.data is not None
    input_names = getattr(inputs.family.definition, "data_inputs", ())
    return [name for name in inputs.data.columns if name not in input_names]
