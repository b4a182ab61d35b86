"""Posteriors whose keys give other filter runs, as after an upgrade that changes the samplers."""

from dataclasses import replace

import numpy as np
import pytest
from continuous import local_level
from scipy import special, stats

import polyfilter
from polyfilter.api.result_loading import load_continuation
from polyfilter.continuous.posterior_target import ContinuousPosterior
from polyfilter.inference.key_renewal import renew_key
from polyfilter.random.streams import uniform

MODEL = local_level.build_model(walk=local_level.WALK, error=local_level.ERROR)
DATA = local_level.simulate_data(8)
OPTIONS = {"seed": 1, "threads": 1}


def sample_posterior(particle_count, iteration_count):
    """Return a result of `sample`, and the posterior that it stores."""
    settings = {"particles": particle_count, "iterations": iteration_count, "chains": 2}
    result = polyfilter.sample(MODEL, DATA, filter="bootstrap", **settings, **OPTIONS)
    return result, load_continuation(result).model_state["posterior"]


def test_renewed_keys_give_estimates_distributed_as_accepted_ones():
    """A chain accepts log-estimates that are normal(-σ²/2, σ) as if normal(σ²/2, σ)."""
    sd = 0.9

    def estimate(key):
        return sd * special.ndtri(uniform(key, 0)) - sd * sd / 2

    renewed = [estimate(renew_key(estimate, key)) for key in range(1_000)]
    assert stats.kstest(renewed, stats.norm(sd * sd / 2, sd).cdf).pvalue > 1e-3


def test_sampler_renews_only_keys_that_do_not_replay(monkeypatch):
    summarise_draws, chain_keys = ContinuousPosterior.summarise_draws, []

    def change_keys_of_first_chain(self, draws, options):
        chain_keys.extend(draws.keys + np.array([[1], [0]]))
        return summarise_draws(self, replace(draws, keys=np.array(chain_keys)), options)

    monkeypatch.setattr(ContinuousPosterior, "summarise_draws", change_keys_of_first_chain)
    stored = sample_posterior(16, 20)[1]
    assert not np.isin(stored["keys"][:20], chain_keys[0]).any()
    assert np.isin(stored["keys"][20:], chain_keys[1]).all()
    likelihood = polyfilter.likelihood(MODEL, DATA, filter="bootstrap", particles=16)
    replayed = list(map(likelihood, stored["points"], stored["keys"].tolist(), strict=True))
    np.testing.assert_allclose(replayed, stored["log_likelihoods"])


@pytest.mark.parametrize(("particle_count", "is_sampled_again"), [(400, False), (8, True)])
def test_forecast_from_stale_keys_matches_quadrature(particle_count, is_sampled_again):
    """A new run's estimate over the stored one is a valid weight, whatever the two keys are."""
    result, stored = sample_posterior(particle_count, 600)
    stored["keys"] = stored["keys"] + 1
    forecast = polyfilter.forecast(MODEL, DATA, from_=result, horizon=1, **OPTIONS)
    assert any("run again" in warning for warning in forecast.warnings) == is_sampled_again
    grids, weights, moments = local_level.integrate_posterior(DATA["y"])
    means, variances = moments["filtered"][-1]
    mean = (weights * means).sum()
    sd = np.sqrt((weights * (variances + grids["walk"] ** 2 + means**2)).sum() - mean**2)
    ess = min(200, *(summary["ess"] for summary in result.parameters.values()))
    level = forecast.predicted_quantiles.query("variable == 'level'").iloc[-1]
    assert abs(level["mean"] - mean) < 4 * sd / np.sqrt(ess)
    assert abs(level["sd"] / sd - 1) < 4 / np.sqrt(2 * ess)
