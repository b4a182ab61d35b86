"""The wording of a comparison of models, for the report and the terminal."""

import math
from collections.abc import Mapping
from typing import Any

CRITERION_TITLES = {"log_evidence": "log-evidence", "aic": "AIC", "wis": "WIS"}
_WEIGHT_TITLES = {"log_evidence": "posterior probability", "aic": "Akaike weight"}


def summarise_comparison(summary: Mapping[str, Any]) -> tuple[str, str]:
    """Return a headline that names the best model, and a sentence on its lead."""
    best, second, *_ = summary["ranking"]
    criterion, models = summary["criterion"], summary["models"]
    difference = models[second]["difference"]
    is_finite = difference is not None and difference < math.inf
    detail = f"It leads {second}" + (f" by {difference:.3g}." if is_finite else ".")
    if criterion in _WEIGHT_TITLES:
        detail += f" Its {_WEIGHT_TITLES[criterion]} is {models[best]['weight']:.3f}."
    if (benchmark := summary["benchmark_log_likelihood"]) is not None:
        detail += f" An autoregressive benchmark has a log-likelihood of {benchmark:,.2f}."
    return f"{best} has the best {CRITERION_TITLES[criterion]} of {len(models)} models.", detail


def format_score(value: float) -> str:
    """Return a count in full, any other score with enough digits to compare, and NaN as ""."""
    if isinstance(value, int) or math.isnan(value):
        return str(value) if isinstance(value, int) else ""
    return f"{value:.2f}" if abs(value) >= 1 else f"{value:.3g}"
