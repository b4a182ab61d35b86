"""A result directory written by a release loads and continues to that release's values."""

import json

import numpy as np
import pytest
from released.cases import EARLIER_ROWS, define_call, get_model, read_data
from released.digests import RELEASE_DIRECTORY, TOLERANCE, assert_matches_digest, read_recording
from released.stored_results import STORED_CALLS, continue_filter, continue_forecast, list_uses

import polyfilter

RESULTS_DIRECTORY = RELEASE_DIRECTORY / "results"
USES = list_uses(RESULTS_DIRECTORY)
# Only the filter runs of a Python model repeat, because it draws from NumPy.
POSTERIORS = ["python-sample"]


def read_stored_posterior(name):
    """Read format 1 directly, so that the expected values do not pass through a migration."""
    with np.load(RESULTS_DIRECTORY / name / "carry.npz") as arrays:
        tree = json.loads(
            arrays["tree"].tobytes(),
            object_hook=lambda entry: arrays[entry["__array__"]] if "__array__" in entry else entry,
        )
    return tree["posterior"]


@pytest.mark.parametrize("name", USES)
def test_stored_result_gives_recorded_values(name):
    assert_matches_digest(USES[name](), read_recording("results")[name])


def replay_stored_draws(name):
    """Return the replayed and the stored log-likelihoods of the posterior `name`."""
    posterior, problem = read_stored_posterior(name), STORED_CALLS[name].problem
    likelihood = polyfilter.likelihood(
        get_model(problem), read_data(problem)[EARLIER_ROWS], particles=posterior["n_particles"]
    )
    replayed = list(map(likelihood, posterior["points"], posterior["keys"].tolist(), strict=True))
    return replayed, posterior["log_likelihoods"]


@pytest.mark.parametrize("name", POSTERIORS)
def test_stored_draws_replay_to_stored_log_likelihoods(name):
    np.testing.assert_allclose(*replay_stored_draws(name), rtol=TOLERANCE)


def test_draws_from_earlier_samplers_get_importance_weights_of_mean_one():
    replayed, stored = replay_stored_draws("stockflow-sample")
    weights = np.exp(np.unique(replayed - stored))
    assert abs(weights.mean() - 1) < 4 * weights.std(ddof=1) / np.sqrt(len(weights))


@pytest.mark.parametrize("name", POSTERIORS)
def test_stored_posterior_is_not_reweighted_without_new_rows(name):
    posterior = read_stored_posterior(name)
    result = continue_forecast(STORED_CALLS[name], RESULTS_DIRECTORY / name)
    assert result.members == len(posterior["points"])
    recording = json.loads((RELEASE_DIRECTORY / "results.json").read_text())
    assert_matches_digest(result, recording[f"{name}-forecast"])


@pytest.mark.parametrize(
    "name",
    [
        "stockflow-filter",
        "stockflow-fit",
        "strata-filter",
        "imported-filter",
        "python-filter",
    ],
)
def test_stored_filter_continues_without_filtering_earlier_rows(name):
    def count_filtered_rows(**options):
        row_counts = []
        continue_filter(
            STORED_CALLS[name],
            RESULTS_DIRECTORY / name,
            progress=lambda task, done, total: row_counts.append(done),
            **options,
        )
        return max(row_counts)

    assert count_filtered_rows() == 2
    # Another particle count invalidates the stored particles.
    assert count_filtered_rows(particles=32) == len(read_data(STORED_CALLS[name].problem))


def test_stored_custom_filter_is_filtered_again_to_the_same_values():
    """Its stored digest covered that release's boxes, so the filter cannot be verified."""
    call = STORED_CALLS["custom-filter"]
    result = continue_filter(call, RESULTS_DIRECTORY / "custom-filter")
    expected = define_call("filter", call.problem, **call.options)().log_likelihood
    assert result.log_likelihood == pytest.approx(expected, rel=TOLERANCE)
    assert sum("filtered again" in warning for warning in result.warnings) == 1
