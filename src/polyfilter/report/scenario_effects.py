"""The main effects in a comparison of scenarios, for its headline, plot and terminal output."""

import numpy as np
import pandas as pd

from polyfilter.report.control_constants import omit_control_constants
from polyfilter.report.phrases import format_count, format_number
from polyfilter.report.result_view import ResultView

_KIND_ORDER = ("observation", "stock", "flow", "variable")


def summarise_scenarios(view: ResultView) -> tuple[str, str]:
    """Return a headline on the first scenario's effect, and a text on how it was computed."""
    summary, effects = view.summary, select_main_effects(view.tables["effects"], view.model)
    first = effects.iloc[0]
    low, mean, high = (format_number(first[name]) for name in ("q2.5", "mean", "q97.5"))
    interval = f" (95% interval {low} to {high})" * (low != high)
    headline = (
        f"Under {first['scenario']}, the {first['statistic']} of {first['variable']} changes by "
        f"{mean}{interval}, from {format_number(first['baseline'])}."
    )
    paths = format_count(summary["path_count"], "path")
    detail = (
        f"Each scenario is compared with the baseline on {paths}"
        " with the same parameters and random numbers. "
    )
    if summary["members"] > 1:
        return headline, f"{detail}They average over {summary['members']:,} parameter draws."
    return headline, f"{detail}The parameters are fixed, so their uncertainty is excluded."


def select_main_effects(effects: pd.DataFrame, model: object) -> pd.DataFrame:
    """Return the totals and final values that differ, with observed columns first.

    With several series, only the last entry of each is kept, which for a total is their sum.
    """
    names = omit_control_constants(list(effects["variable"].unique()), model)
    main = effects[(effects["statistic"] != "peak") & effects["variable"].isin(names)]
    main = main.drop_duplicates(["scenario", "variable", "kind"], keep="last")
    differs = (main["mean"] != 0) | (main["sd"] > 0)
    main = main[differs] if differs.any() else main
    return main.iloc[np.argsort(main["kind"].map(_KIND_ORDER.index).to_numpy(), kind="stable")]
