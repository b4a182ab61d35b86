"""One replicate of a filter in its stored form: its tables by series, and its final particles."""

import operator
from functools import reduce
from typing import Any, NamedTuple, TypedDict

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import FilterCheckpoint, SeriesEndState, SeriesFilterOutput
from polyfilter.dataset import Dataset
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters.filter_pass import BlockPopulation, ParticlePopulation
from polyfilter.filters.likelihood_error import estimate_variance


class ReplicateRecord(TypedDict):
    """The keys are part of the stored format. `tables` and `ends` are by series label.

    `impossible` holds a message for each series that no particle survived; `ends` is then empty.
    """

    log_likelihood: float
    impossible: list[str]
    tables: dict[str, dict[str, FloatArray]]
    ends: dict[str, dict[str, Any]]


class ReplicateTask(NamedTuple):
    """A run over the rows of `bound`, after the `previous_rows` that `previous_record` covers."""

    bound: BoundModel
    values: FloatArray
    key: int
    particle_count: int
    smooth: bool
    execution: FilterExecutionOptions | None = None
    previous_record: ReplicateRecord | None = None
    previous_rows: Dataset | None = None


def run_replicate(task: ReplicateTask) -> ReplicateRecord:
    """Run the filter of `task`, and return its record over all the rows."""
    bound, previous = task.bound, task.previous_record
    if previous and task.previous_rows:
        bound = bound.continue_after(task.previous_rows, restore_checkpoint(previous["ends"]))
        if not any(len(timeline.times) for timeline in bound.timelines):
            return previous
    arguments = task.values, task.key, task.particle_count, task.execution
    output = bound.run_filter(*arguments, summaries=True, bands=True, smooth=task.smooth)
    tables = {series.label: _extract_tables(series) for series in output.series}
    for label, earlier in previous["tables"].items() if previous else ():
        tables[label] = {
            name: np.concatenate([earlier[name], table]) for name, table in tables[label].items()
        }
    ends = output.checkpoint or {}
    return {
        "log_likelihood": output.log_likelihood,
        "impossible": [observation.message for observation in output.impossible_observations],
        "tables": tables,
        "ends": {label: serialise_end(end) for label, end in ends.items()},
    }


def merge_series_records(records: list[ReplicateRecord]) -> ReplicateRecord:
    """Return the record over all the series, from `records` of one series each."""
    impossible = [message for record in records for message in record["impossible"]]
    ends = {label: end for record in records for label, end in record["ends"].items()}
    return {
        # `sum` rounds differently from the filter's own running total.
        "log_likelihood": reduce(operator.add, (record["log_likelihood"] for record in records)),
        "impossible": impossible,
        "tables": {label: part for record in records for label, part in record["tables"].items()},
        "ends": {} if impossible else ends,
    }


def concatenate_series(record: ReplicateRecord, table_name: str) -> FloatArray:
    """Return the table `table_name` (rows, ...) of `record`, with its series end to end."""
    return np.concatenate([tables[table_name] for tables in record["tables"].values()])


def estimate_series_variances(record: ReplicateRecord, particle_count: int) -> list[float]:
    """Return the variance of each series' log-likelihood, from its genealogy or else its ESS."""
    variances = []
    for label, tables in record["tables"].items():
        population = record["ends"].get(label, {}).get("population", {})
        tracker = population.get("error_tracker")
        variances.append(estimate_variance(tracker, tables["ess"], particle_count))
    return variances


def serialise_end(end: SeriesEndState) -> dict[str, Any]:
    """Return the stored form of the final state `end` of a series."""
    population = end.population
    stored = {
        "particles": population.particles,
        "log_weights": population.log_weights,
        "weights": population.weights,
        "ess": population.ess,
        "key": population.key,
        "log_likelihood": population.log_likelihood,
        "error_tracker": population.error_tracker,
        "blocks": list(population.blocks) if population.blocks else None,
    }
    record = {
        "time": end.time,
        "population": stored,
        "interval": end.interval,
        "months": end.months,
    }
    return record | ({"gaussian": list(end.gaussian)} if end.gaussian else {})


def restore_checkpoint(ends: dict[str, dict[str, Any]]) -> FilterCheckpoint:
    """Return each series' final time and particle population, deserialised from `ends`."""
    return {
        label: SeriesEndState(
            end["time"],
            _restore_population(end["population"]),
            gaussian=end.get("gaussian"),
        )
        for label, end in ends.items()
    }


def _restore_population(stored: dict[str, Any]) -> ParticlePopulation:
    """Return the population that `serialise_end` stored."""
    keys = "particles", "log_weights", "weights", "ess", "key", "log_likelihood"
    fields = {key: stored[key] for key in keys}
    blocks = BlockPopulation(*stored["blocks"]) if stored.get("blocks") else None
    return ParticlePopulation(**fields, error_tracker=stored.get("error_tracker"), blocks=blocks)


def _extract_tables(series: SeriesFilterOutput) -> dict[str, FloatArray]:
    """Return the likelihood terms, ESS and state statistics of `series` as arrays by name."""
    tables = {"terms": series.log_likelihood_terms, "ess": series.ess}
    summaries = {
        "predicted": series.predicted,
        "filtered": series.filtered,
        "observations": series.observations,
        "smoothed": series.smoothed,
    }
    tables |= {name: summary.statistics for name, summary in summaries.items() if summary}
    if series.smoothed:
        tables["smoothed_ess"] = series.smoothed.ess
    return tables
