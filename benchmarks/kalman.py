"""The Kalman filter and smoother.

Both sides have read and bound their data before they are timed. statsmodels takes the faster of
its conventional and univariate filters, and skips covariance updates in the steady state.
"""

from functools import partial

import numpy as np

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.stockflow.model import Flow, StockFlowModel

from .comparison import build_comparison_row
from .measurement import time_interleaved
from .peers import start_peer


def build_local_level():
    return np.eye(1), np.array([0.3]), np.eye(1)


def build_seasonal_trend():
    """Return the matrices of a local linear trend with a monthly dummy seasonal component."""
    transition, design = np.eye(13, k=-1), np.zeros((1, 13))
    transition[:3] = 0
    transition[:2, :2], transition[2, 2:], design[0, [0, 2]] = [[1, 1], [0, 1]], -1, 1
    return transition, np.array([0.3, 0.05, 0.1, *[0] * 10]), design


def build_dense_system():
    random = np.random.default_rng(1)
    rotation = np.linalg.qr(random.normal(size=(40, 40)))[0]
    return 0.9 * rotation, np.ones(40), random.normal(size=(20, 40)) / 6


CASES = {
    "Local level, 100 rows": (build_local_level, 100, 0.0),
    "Local level, 20,000 rows": (build_local_level, 20_000, 0.0),
    "Trend and season, 13 states, 500 rows, 10% missing": (build_seasonal_trend, 500, 0.1),
    "40 coupled states, 20 columns, 1,000 rows": (build_dense_system, 1_000, 0.0),
    "The same, 10% missing": (build_dense_system, 1_000, 0.1),
}


def format_product(coefficients):
    return " + ".join(f"{value} * x{index}" for index, value in enumerate(coefficients) if value)


def build_model(transition, process_sds, design):
    """Return the model x' = `transition` x + noise, y = `design` x + noise, with hidden flows."""
    rates = transition - np.eye(len(transition))
    return StockFlowModel(
        stocks={f"x{index}": "normal(0, 1)" for index in range(len(transition))},
        flows={
            f"#{index}": Flow(target=f"x{index}", rate=format_product(rate) or 0, noise=sd or None)
            for index, (rate, sd) in enumerate(zip(rates, process_sds, strict=True))
        },
        observations={
            f"y{index}": f"normal({format_product(row)}, 1)" for index, row in enumerate(design)
        },
        time=TimeSettings(start=0, step=1),
    )


def generate_rows():
    with start_peer("statsmodels") as query_peer:
        for title, (build_matrices, row_count, missing_fraction) in CASES.items():
            matrices = build_matrices()
            model = build_model(*matrices)
            rows = polyfilter.simulate(model, steps=row_count, seed=1).data.set_index("time")
            rows = rows.mask(np.random.default_rng(1).random(rows.shape) < missing_fraction)
            likelihood = polyfilter.likelihood(model, rows.reset_index())
            run_filter = partial(likelihood.problem.bound.run_filter, np.empty(0), 1, 1)
            functions = {
                "loglike": ("likelihood", partial(likelihood, np.empty(0), 1)),
                "filter": ("filtered states", partial(run_filter, summaries=True)),
                "smooth": ("smoothed states", partial(run_filter, summaries=True, smooth=True)),
            }
            names = "transition", "process_sds", "design", "rows"
            arrays = *matrices, rows.to_numpy()
            request = {name: array.tolist() for name, array in zip(names, arrays, strict=True)}
            for method, (output, function) in functions.items():
                (seconds,) = time_interleaved(function, seconds=0.1)
                response = query_peer(request | {"method": method})
                difference = abs(likelihood(np.empty(0), 1) - response["log_likelihood"])
                yield build_comparison_row(
                    f"{title}: {output}",
                    seconds,
                    f"statsmodels' `{method}`",
                    response["seconds"],
                    accuracy=f"Log-likelihoods differ by {difference:.0e}",
                )
