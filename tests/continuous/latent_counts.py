"""Poisson counts of a latent autoregression, for which a fine grid gives every answer exactly."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from polyfilter.own import OwnModel

GRID = np.linspace(-3, 3, 1201)


class ExactStates(NamedTuple):
    """The `filtered` and `smoothed` probabilities are (rows, points of `GRID`)."""

    log_likelihood: float
    filtered: np.ndarray
    smoothed: np.ndarray


def write_model(directory, region_count, reversion, noise, scale):
    """Regions are coupled through their mean level if the parameter `coupling` is set above 0."""
    path = directory / "model.toml"
    path.write_text(
        f"""
        [time]
        start = 0
        step = 1
        [strata]
        region = {region_count}
        [parameters]
        coupling = 0
        reversion = {reversion}
        scale = {scale}
        [stocks]
        "level[region]" = "normal(0, 0.5)"
        [variables]
        total = "sum(level[region!])"
        [flows."change[region]"]
        to = "level"
        rate = "coupling * (total / {region_count} - level) - reversion * level"
        noise = {noise}
        [observations]
        "count[region]" = "poisson(scale * exp(level))"
        """
    )
    return path


def build_python_model(reversion, noise, scale):
    def compute_log_density(measured, state, parameters, t):
        constant = stats.poisson.logpmf(measured[0], scale) + scale
        return measured[0] * state[0] - scale * np.exp(state[0]) + constant

    return OwnModel(
        variables=["level[1]"],
        observed=["count[1]"],
        initial=lambda n, parameters, random: random.normal(0, 0.5, (1, n)),
        step=lambda state, parameters, t, dt, random: random.normal((1 - reversion) * state, noise),
        log_density=compute_log_density,
    )


def tabulate_counts(counts):
    table = pd.DataFrame(counts, columns=[f"count[{n + 1}]" for n in range(counts.shape[1])])
    return table.assign(time=np.arange(1, len(table) + 1))


def simulate_counts(row_count, region_count, reversion, noise, scale, coupling=0.0, seed=0):
    random = np.random.default_rng(seed)
    levels, counts = random.normal(0, 0.5, region_count), []
    for _ in range(row_count):
        drift = coupling * (levels.mean() - levels) - reversion * levels
        levels = random.normal(levels + drift, noise)
        counts.append(random.poisson(scale * np.exp(levels)))
    return np.array(counts)


@cache
def build_transition_matrix(reversion, noise):
    return stats.norm.pdf(GRID, (1 - reversion) * GRID[:, None], noise) * (GRID[1] - GRID[0])


def run_grid_smoother(counts, reversion, noise, scale):
    """The forward-backward algorithm for one region's `counts`."""
    transition = build_transition_matrix(reversion, noise)
    densities = stats.poisson.pmf(counts[:, None], scale * np.exp(GRID))
    belief, filtered, total = stats.norm.pdf(GRID, 0, 0.5) * (GRID[1] - GRID[0]), [], 0.0
    for density in densities:
        belief = belief @ transition * density
        total += np.log(belief.sum())
        filtered.append(belief := belief / belief.sum())
    backward, smoothed = np.ones(len(GRID)), []
    for belief, density in zip(filtered[::-1], densities[::-1], strict=True):
        smoothed.insert(0, belief * backward / (belief @ backward))
        backward = transition @ (density * backward)
        backward /= backward.max()
    return ExactStates(total, np.array(filtered), np.array(smoothed))


def compute_moments(probabilities):
    means = probabilities @ GRID
    return means, np.sqrt(probabilities @ GRID**2 - means**2)


def compute_errors(table, variable, means, sds):
    """The largest error in a quantile table's means, in sds, and in its sds, as a fraction."""
    rows = table[table["variable"] == variable]
    return max(np.abs((rows["mean"] - means) / sds).max(), np.abs(rows["sd"] / sds - 1).max())
