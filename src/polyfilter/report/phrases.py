"""Text that the terminal summary and the HTML report share. Nothing here imports Matplotlib."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

EDGE_EFFECTS = {-1: "inhibits", 0: "absent", 1: "activates"}


def format_number(value: float | None) -> str:
    """Return `value` as an integer from 1,000 up, else to three digits; a dash if it is missing."""
    if value is None or math.isnan(value):
        return "–"
    if 1_000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.3g}".replace("1e+03", "1,000")


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_data_size(row_count: int, series_count: int) -> str:
    """Return text such as "60 rows in 6 series"."""
    return f"{format_count(row_count, 'row')} in {series_count:,} series"


def format_assignments(
    values: Mapping[str, float], format_value: Callable[[float], str] = format_number
) -> list[str]:
    """Return "name = value" for each entry of `values`."""
    return [f"{name} = {format_value(value)}" for name, value in values.items()]


def format_log_likelihood(value: float, summary: Mapping[str, Any], format_spec: str) -> str:
    """Return `value` with any standard error in `summary`, and a note if it is approximate."""
    text, standard_error = f"{value:{format_spec}}", summary.get("standard_error")
    if standard_error and math.isfinite(standard_error):
        text += f" ± {standard_error:.2g}"
    return text + ", approximate" * bool(summary.get("approximate"))


def describe_check(
    summary: Mapping[str, Any], format_names: Callable[[Sequence[str]], str]
) -> Iterator[str]:
    """Yield lines that list a model's unknowns and, with data, their size and hidden variables.

    `summary` is that of a `check` result.
    """
    yield f"Unknown: {format_names(summary['unknowns'] or ['none'])}"
    if summary["rows"] is not None:
        yield f"Data: {format_data_size(summary['rows'], summary['series'])}"
        yield f"Not measured: {format_names(summary['hidden'] or ['none'])}"


def describe_simulation(row_count: int) -> str:
    """Return the sentence that reports a simulation of `row_count` rows."""
    return f"Simulated {format_count(row_count, 'row')} from the model."


def describe_search_convergence(summary: Mapping[str, Any]) -> str:
    """Return a sentence on whether the fit with `summary` converged, and its starts agree."""
    status = "converged" if summary["converged"] else "has NOT converged"
    agreement = f"{summary['agreeing_starts']} of {summary['starts']} starts"
    return f"The search {status}: {agreement} reached this log-likelihood."
