"""Convergence diagnostics for the draws of several chains."""

from collections.abc import Mapping, Sequence

import numpy as np
lazy from arviz_stats.base import array_stats

from polyfilter.arrays import FloatArray
from polyfilter.errors import format_truncated_list

MAX_R_HAT = 1.05
MIN_ESS = 100
_MIN_DRAW_COUNT = 4


def summarise_draws(names: Sequence[str], draws: FloatArray) -> dict[str, dict[str, float]]:
    """Return the mean, sd, bulk ESS and rank-normalised R-hat of `draws` (chains, draws, names).

    A diagnostic that cannot be computed, as for a chain that never moved, is NaN.
    """
    if not names:
        return {}
    ess = r_hat = np.full(len(names), np.nan)
    if draws.shape[1] >= _MIN_DRAW_COUNT:
        half = draws.shape[1] // 2
        # A single chain can still be compared with itself.
        chains = draws if len(draws) > 1 else draws[0, : 2 * half].reshape(2, half, -1)
        with np.errstate(all="ignore"):
            ess = array_stats.ess(draws, chain_axis=0, draw_axis=1)
            r_hat = array_stats.rhat(chains, chain_axis=0, draw_axis=1)
    columns = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1)), ess, r_hat
    return {
        name: dict(zip(("mean", "sd", "ess", "r_hat"), map(float, row), strict=True))
        for name, *row in zip(names, *columns, strict=True)
    }


def summarise_varying_draws(draws: FloatArray) -> list[dict[str, float]]:
    """Return the summary of each unknown that varies in `draws` (chains, draws, unknowns)."""
    varying = draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    return list(summarise_draws(list(map(str, range(varying.shape[2]))), varying).values())


def build_convergence_warnings(summaries: Mapping[str, Mapping[str, float]]) -> list[str]:
    """Return a warning that names the `summaries` whose R-hat or ESS is inadequate, if any is."""
    unconverged = [
        f"{name} (R-hat {summary['r_hat']:.2f}, ESS {summary['ess']:.0f})"
        for name, summary in summaries.items()
        if not (summary["r_hat"] < MAX_R_HAT and summary["ess"] >= MIN_ESS)
    ]
    if not unconverged:
        return []
    return [
        f"The chains have not converged for {format_truncated_list(unconverged, 3)}: R-hat "
        f"should be under {MAX_R_HAT} and ESS at least {MIN_ESS}. Do not rely on these; raise "
        "--iterations."
    ]
