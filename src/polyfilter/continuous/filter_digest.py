"""The digest that decides whether a stored filter can continue, or must run again."""

import hashlib
import math
from typing import NamedTuple

import numpy as np

from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.dataset import Dataset
from polyfilter.digests.canonical import compute_code_digest
lazy from polyfilter.digests.format_1 import compute_format_1_digest

DIGEST_VERSION = 2


class FilterDigests(NamedTuple):
    """`complete` covers all that a filter depends on.

    `without_schedule` leaves out the steps and windows, which later rows may change by showing a
    column's reporting interval.
    """

    complete: str
    without_schedule: str


def compute_filter_digests(
    problem: ContinuousProblem, rows: Dataset, version: int
) -> FilterDigests:
    """Return SHA-256 digests of the model, parameters and `rows` that a filter run depends on.

    `version` selects the digest format. Later inputs and other series do not enter the digests, so
    they may change.
    """
    bound, layout = problem.bound, problem.bound.tape_layout
    complete = hashlib.sha256(_describe_structure(problem, version).encode())
    without_schedule = complete.copy()
    if choice := bound.system.step_choice:
        complete.update(repr(tuple(choice)).encode())
    indices = {label: index for index, label in enumerate(bound.labels)}
    for series in rows.series:
        index, row_count = indices[series.label], len(series.times)
        timeline = bound.timelines[index]
        boundaries = timeline.schedule.boundaries
        is_covered = boundaries <= timeline.times[row_count - 1]
        complete.update(boundaries[is_covered].tobytes())
        for stream in layout.accumulating_streams:
            complete.update(timeline.find_carried_totals(stream)[is_covered].tobytes())
        for values in timeline.report_features:
            complete.update(values[:row_count].tobytes())
        for array in (
            timeline.measurements.values[:row_count, 0],
            problem.values[bound.parameters.entry_indices[index]],
            *timeline.iterate_input_knots(row_count),
            *timeline.iterate_further_columns(layout, row_count),
        ):
            for digest in (complete, without_schedule):
                digest.update(np.nan_to_num(array, nan=math.inf).tobytes())
    if bound.system.timeline_spec.is_truncated:
        # Every new row revises the earlier ones, so filtering them again is no cause for a warning.
        return FilterDigests(complete.hexdigest(), "")
    return FilterDigests(complete.hexdigest(), without_schedule.hexdigest())


def _describe_structure(problem: ContinuousProblem, version: int) -> str:
    """Return text that identifies the equations and any Python code, without parameter values."""
    text, code = problem.bound.system.describe_structure(version)
    custom_builder = problem.bound.filter_spec.custom_builder
    if version == 1:
        code = [*filter(None, (*code, custom_builder))]
        return text + (compute_format_1_digest(code) if code else "")
    return text + compute_code_digest([custom_builder, *code])
