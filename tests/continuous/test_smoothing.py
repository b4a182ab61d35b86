import numpy as np
import pytest
from continuous import latent_counts

import polyfilter
from polyfilter.filters import replay, smoother
from polyfilter.own import TimeSettings
from polyfilter.stockflow.model import Flow, StockFlowModel

# The precise observations of `fast` leave few ancestors for `slow`, which drives it.
SLOW_AND_FAST = StockFlowModel(
    stocks={"slow": "normal(0, 1)", "fast": "normal(0, 1)"},
    flows={
        "slow_change": Flow(target="slow", rate=0, noise=0.15),
        "fast_change": Flow(target="fast", rate="0.1 * slow - 0.5 * fast", noise=1),
    },
    observations={"y_slow": "normal(slow, 2)", "y_fast": "normal(fast, 0.15)"},
    time=TimeSettings(start=0, step=1),
)


def test_smoothed_intervals_of_slow_state_do_not_collapse(monkeypatch):
    data = polyfilter.simulate(SLOW_AND_FAST, steps=150, seed=1).data

    def compute_early_intervals(**options):
        result = polyfilter.filter(SLOW_AND_FAST, data, smooth=True, seed=1, **options)
        return result.smoothed_quantiles.query("variable == 'slow'")[:50]

    exact = compute_early_intervals(filter="kalman")

    def compute_error():
        ends = ["q2.5", "q97.5"]
        differences = compute_early_intervals(particles=10_000)[ends] - exact[ends]
        return np.sqrt(np.mean((differences.to_numpy() / exact[["sd"]].to_numpy()) ** 2))

    # Three standard errors of a 2.5% quantile, from 250 independent draws.
    assert compute_error() < 0.5
    monkeypatch.setattr(smoother, "_SUFFICIENT_ESS", 0)
    assert compute_error() > 0.5


@pytest.mark.parametrize("name", ["bootstrap", "block", "lookahead"])
def test_replayed_history_gives_same_result_as_stored_history(tmp_path, monkeypatch, name):
    settings = {"reversion": 0.2, "noise": 0.3, "scale": 20.0}
    model = latent_counts.write_model(tmp_path, 2, **settings)
    data = latent_counts.tabulate_counts(latent_counts.simulate_counts(23, 2, **settings))
    options = {"filter": name, "particles": 400, "smooth": True, "seed": 1}
    stored = polyfilter.filter(model, data, **options)
    monkeypatch.setattr(replay, "MAX_HISTORY_BYTES", 0)
    assert polyfilter.filter(model, data, **options) == stored
