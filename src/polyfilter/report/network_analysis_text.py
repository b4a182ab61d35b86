"""The wording of `attractors`, `screen` and `design`, for the report and the terminal."""

from collections.abc import Mapping
from typing import Any

from polyfilter.report.phrases import format_count

MAIN_TABLE_NAMES = {"attractors": "basins", "screen": "interventions", "design": "experiments"}
"""The table that the report and the terminal show for each of these verbs."""


def summarise_network_analysis(verb: str, summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return the headline of a result of `verb`, and the paragraph below it."""
    summarise = {
        "attractors": _summarise_attractors,
        "screen": _summarise_screen,
        "design": _summarise_design,
    }[verb]
    headline, detail = summarise(summary)
    if summary["members"] > 1:
        detail += f" Values are averaged over {summary['members']:,} posterior draws."
    return headline, detail


def _format_values(values: Mapping[str, int]) -> str:
    """Return text such as "Rb=0 and E2F=1"."""
    return " and ".join(f"{name}={value}" for name, value in values.items())


def _describe_precision(summary: Mapping[str, Any]) -> str:
    """Return a sentence on whether the initial states were enumerated or sampled."""
    return f"The initial states were {'enumerated' if summary['exact'] else 'sampled'}."


def _summarise_attractors(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return a headline that counts the attractors, and a sentence on the largest basin."""
    if not (attractors := summary["attractors"]):
        return "No attractor was reached.", _describe_precision(summary)
    fixed_count = sum(attractor["length"] == 1 for attractor in attractors)
    headline = (
        f"Found {format_count(len(attractors), f'{summary["update"]} attractor')}, "
        f"including {format_count(fixed_count, 'fixed point')}."
    )
    detail = f"The largest basin has {attractors[0]['basin_fraction']:.1%} of the states. "
    detail += _describe_precision(summary)
    return headline, detail + " Attractors with small basins may be missing." * (
        not summary["complete"]
    )


def _summarise_screen(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return a headline with the best clamps, and the probability without any."""
    best, phenotype = summary["ranking"][0], _format_values(summary["phenotype"])
    headline = f"No clamp raises the probability of {phenotype}."
    if best["clamps"]:
        headline = (
            f"Clamping {_format_values(best['clamps'])} reaches {phenotype} with probability "
            f"{best['probability']:.3g}."
        )
    detail = f"Without a clamp, the probability is {summary['baseline']:.3g}."
    return headline, f"{detail} {_describe_precision(summary)}"


def _summarise_design(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return a headline with the best experiment, and a sentence on its information."""
    if not summary["undecided"]:
        return "Every unknown edge is decided.", "No further experiment is needed."
    best = summary["ranking"][0]
    action = f"clamps {_format_values(best['clamps'])}" if best["clamps"] else "has no clamp"
    return f"The most informative experiment {action}.", (
        f"Its {summary['steps']:,} rows are expected to give {best['information']:.2f} of the "
        f"{summary['entropy']:.2f} bits of entropy in "
        f"{format_count(len(summary['undecided']), 'undecided edge')}."
    )
