"""Autoregressive benchmarks: the log-likelihood that a model without any mechanism reaches.

Each is a joint distribution of all the values, so that it is comparable with a state-space
model's. A value's lags are the last measured ones, and the first value has the marginal fit.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
lazy from scipy import linalg, optimize, special

from polyfilter.arrays import FloatArray
from polyfilter.scoring.one_step_predictions import select_measured_rows

# Shorter series share their coefficients, and fewer values than the minimum have no benchmark.
_MIN_SEPARATE_LENGTH, _MIN_VALUE_COUNT = 20, 8
_MOVING_AVERAGE_COEFFICIENTS = np.linspace(-0.95, 0.95, 39)
_LOG_SIZE_BOUNDS = -7.0, 14.0
_MIN_RELATIVE_SD = 1e-9


class Benchmark(NamedTuple):
    """The maximised `log_likelihood` of the `method`, which estimates `parameter_count` values."""

    log_likelihood: float
    parameter_count: int
    method: str


def fit_benchmark(observations: pd.DataFrame | None) -> Benchmark | None:
    """Return the benchmark for the `observed` values of a result's table `observations`.

    Return None if a value is censored, or a column has too few values or fits without error.
    """
    if observations is None or "relation" in observations or "observed" not in observations:
        return None
    table = select_measured_rows(observations)
    fits: list[Benchmark] = []
    for _, column in table.groupby("variable", sort=False):
        series = [rows.to_numpy(float) for _, rows in column.groupby("series")["observed"]]
        values = np.concatenate(series)
        fit = _fit_counts if ((values >= 0) & (values % 1 == 0)).all() else _fit_real_values
        is_separate = min(map(len, series)) >= _MIN_SEPARATE_LENGTH
        if len(values) - len(series) < _MIN_VALUE_COUNT - 1:
            return None
        fits += map(fit, [[values] for values in series] if is_separate else [series])
    if not (fits and math.isfinite(total := sum(fit.log_likelihood for fit in fits))):
        return None
    method = " and ".join(dict.fromkeys(fit.method for fit in fits))
    return Benchmark(total, sum(fit.parameter_count for fit in fits), method)


def _build_lag_matrix(series: Sequence[FloatArray]) -> FloatArray:
    """Return a constant and two lags for every value after the first of each series."""
    first_lags = np.concatenate([values[:-1] for values in series])
    second_lags = np.concatenate([np.append(values[0], values)[:-2] for values in series])
    return np.column_stack([np.ones(len(first_lags)), first_lags, second_lags])


def _fit_counts(series: Sequence[FloatArray]) -> Benchmark:
    """Fit a negative binomial whose log-mean is linear in the last two `log(1 + count)`."""
    counts, first_counts = np.concatenate(series), np.array([values[0] for values in series])
    marginal = _regress_counts(counts, np.ones((len(counts), 1)))
    lags = _build_lag_matrix([np.log1p(values) for values in series])
    later_counts = np.concatenate([values[1:] for values in series])
    log_likelihood = _evaluate_counts(_regress_counts(later_counts, lags), later_counts, lags)[0]
    log_likelihood += _evaluate_counts(marginal, first_counts, np.ones((len(series), 1)))[0]
    return Benchmark(log_likelihood, 4, "negative binomial AR(2)")


def _regress_counts(counts: FloatArray, design: FloatArray) -> FloatArray:
    """Return the coefficients and the log-size of a negative binomial regression on `design`."""
    start = np.append(np.linalg.lstsq(design, np.log(counts + 0.5))[0], 1.0)

    def compute_loss(point: FloatArray) -> tuple[float, FloatArray]:
        """Return the negative log-likelihood at `point`, and its gradient."""
        value, gradient = _evaluate_counts(point, counts, design)
        return -value, -gradient

    bounds = [*[(None, None)] * design.shape[1], _LOG_SIZE_BOUNDS]
    return np.asarray(optimize.minimize(compute_loss, start, jac=True, bounds=bounds).x)


def _evaluate_counts(
    point: FloatArray, counts: FloatArray, design: FloatArray
) -> tuple[float, FloatArray]:
    """Return the log-likelihood of the coefficients and log-size in `point`, and its gradient."""
    log_means, log_size, size = design @ point[:-1], point[-1], math.exp(point[-1])
    log_totals = np.logaddexp(log_means, log_size)
    terms = -special.betaln(size, counts + 1) - np.log(size + counts)
    terms += size * (log_size - log_totals) + counts * (log_means - log_totals)
    slopes = counts - (size + counts) * np.exp(log_means - log_totals)
    size_slopes = special.digamma(size + counts) - special.digamma(size) + log_size - log_totals
    return float(terms.sum()), np.append(slopes @ design, (size * size_slopes - slopes).sum())


def _fit_real_values(series: Sequence[FloatArray]) -> Benchmark:
    """Fit a Gaussian ARMA(2, 1) to the values, or to their logarithms if those fit better."""
    fits = [Benchmark(_fit_arma(series), 5, "ARMA(2, 1)")]
    if (values := np.concatenate(series)).min() > 0:
        log_likelihood = _fit_arma(list(map(np.log, series))) - float(np.log(values).sum())
        fits.append(Benchmark(log_likelihood, 5, "log-ARMA(2, 1)"))
    return max(fits)


def _fit_arma(series: Sequence[FloatArray]) -> float:
    """Return the log-likelihood of an ARMA(2, 1), by least squares for each moving average."""
    values = np.concatenate(series)
    scale = float(np.abs(values).max()) or 1.0
    if not (sd := scale * float((values / scale).std())) > _MIN_RELATIVE_SD * scale:
        return math.inf
    series = [(part - values.mean()) / sd for part in series]
    columns = np.column_stack(
        [_build_lag_matrix(series), np.concatenate([part[1:] for part in series])]
    )
    continues = np.concatenate([np.arange(len(part))[1:] < len(part) - 1 for part in series])
    variance = math.inf
    for coefficient in _MOVING_AVERAGE_COEFFICIENTS:
        bands = np.stack([np.ones(len(columns)), coefficient * continues])
        filtered = linalg.solve_banded((1, 0), bands, columns)
        slopes = np.linalg.lstsq(filtered[:, :-1], filtered[:, -1])[0]
        variance = min(
            variance, float(np.square(filtered[:, -1] - filtered[:, :-1] @ slopes).mean())
        )
    if variance < _MIN_RELATIVE_SD**2:
        return math.inf
    first_squares = sum(float(part[0]) ** 2 for part in series)
    deviance = len(columns) * (1 + math.log(variance)) + first_squares
    return -0.5 * (deviance + len(values) * math.log(2 * math.pi)) - len(values) * math.log(sd)
