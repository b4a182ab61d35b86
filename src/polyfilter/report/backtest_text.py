"""The sentences that summarise a backtest or an ensemble, on the terminal and in the report."""

from collections.abc import Mapping
from typing import Any

from polyfilter.report.phrases import format_count, format_number


def summarise_backtest(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return a headline with the relative WIS in `summary`, and a text on the other scores."""
    origins = format_count(summary["origins"], "origin")
    if not summary["scored"]:
        return f"No forecast from the {origins} can be scored yet.", ""
    headline = (
        f"The weighted interval score (WIS) is {format_number(summary['relative_wis'])} times the "
        "persistence baseline's; lower is better."
    )
    return headline, (
        f"Over {format_count(summary['scored'], 'forecast')} from {origins}, the mean WIS is "
        f"{format_number(summary['wis'])} and the CRPS {format_number(summary['crps'])}. The 50% "
        f"intervals cover {summary['coverage_50']:.0%} of the values, and the 95% intervals "
        f"{summary['coverage_95']:.0%}."
    )
