"""The general filters, on a Gaussian random walk whose exact answer is a multivariate normal."""

import gc
import math
import weakref

import numpy as np
import pytest
from scipy import stats

from polyfilter import filters, poly
from polyfilter.compiler import stage
from polyfilter.filters import filter_pass
from polyfilter.filters.perturbation import add_parameter_perturbation
from polyfilter.filters.summaries import N_STATISTICS, compute_weighted_statistics
from polyfilter.filters.weighted_quantiles import QUANTILE_LEVELS
from polyfilter.random.streams import split, uniform

DATA = np.array([0.3, 1.4, 0.9, -0.6, 0.2, 1.1])
TAPE = np.column_stack([np.arange(len(DATA)) == 0, DATA])
STATE_COVARIANCE = np.minimum.outer(*[np.arange(1.0, len(DATA) + 1)] * 2)
COVARIANCE = STATE_COVARIANCE + np.eye(len(DATA))


@stage
def propagate_random_walk(key, particles, row):
    stream = split(key, 1)
    for index in range(particles.shape[1]):
        radius = math.sqrt(-2 * math.log(uniform(stream, 2 * index)))
        move = radius * math.cos(2 * math.pi * uniform(stream, 2 * index + 1))
        particles[0, index] = move + (0.0 if row[filters.RESTART] else particles[0, index])
    return split(key, 0)


@stage
def weigh_gaussian(particles, log_weights, row):
    for index in range(len(log_weights)):
        log_weights[index] -= 0.5 * ((row[1] - particles[0, index]) ** 2 + math.log(2 * math.pi))


BOXES = filters.box(propagate_random_walk, "key"), filters.box(weigh_gaussian)


def run_bootstrap_pass(tape, particle_count, key, **options):
    return filter_pass.run_pass(
        *BOXES, filter_pass.create_pass_state(None, tape, 1, particle_count, key, **options), 30
    )


def assert_mean_matches(samples, exact):
    error = np.std(samples, axis=0, ddof=1) / math.sqrt(len(samples))
    assert (np.abs(np.mean(samples, axis=0) - exact) < 4 * error).all()


def test_bootstrap_filter_prints_factors_of_equation_3_1():
    machine = filter_pass.build_general_filter(*BOXES, False)
    states, _, interface = str(machine).partition(" : ")[2].partition(" → ")
    positions, directions = states.split(" y^")
    assert (interface, directions) == ("y^O", f"({positions})")
    for part in ("(List ◁ S^N)", "R", "Δ_N", "S^N"):
        assert f" {part} " in f" {positions.replace('(List ◁ S^N)', '', part == 'S^N')} "


def test_iterated_lens_matches_compiled_run():
    rows = ()
    for row in TAPE[::-1]:
        rows = (row, rows)
    unrolled = poly.iterate(filter_pass.build_general_filter(*BOXES, False), len(TAPE))
    final_state = unrolled.at(filter_pass.create_pass_state(None, TAPE, 1, 50, 1))[1](rows)
    assert final_state["log_likelihood"] == run_bootstrap_pass(TAPE, 50, 1).log_likelihood


def test_likelihood_is_unbiased_with_few_particles():
    exact = stats.multivariate_normal.logpdf(DATA, cov=COVARIANCE)
    assert_mean_matches(
        [math.exp(run_bootstrap_pass(TAPE, 8, key).log_likelihood - exact) for key in range(4000)],
        1,
    )


def test_filter_and_smoother_match_gaussian_posterior():
    runs = [run_bootstrap_pass(TAPE, 4000, key, n_summarised=1, history=True) for key in range(30)]
    filtered = [
        STATE_COVARIANCE[k - 1, :k] @ np.linalg.solve(COVARIANCE[:k, :k], DATA[:k])
        for k in range(1, 7)
    ]
    smoothed = STATE_COVARIANCE @ np.linalg.solve(COVARIANCE, DATA)
    assert_mean_matches([result.filtered.mean[:, 0] for result in runs], filtered)
    assert_mean_matches([result.predicted.mean[:, 0] for result in runs], [0, *filtered[:-1]])
    assert_mean_matches(
        [result.compute_smoothed_summary(1, 1).mean[:, 0] for result in runs], smoothed
    )
    assert_mean_matches([result.draw_paths(500, 1)[:, 0].mean(axis=1) for result in runs], smoothed)


def test_continued_pass_is_bit_identical_to_single_pass():
    saved = run_bootstrap_pass(TAPE[:3], 100, 5).extract_population([0])
    state = filter_pass.restore_population(
        filter_pass.create_pass_state(None, TAPE[3:], 1, 100, 0), saved, [0]
    )
    assert (
        filter_pass.run_pass(*BOXES, state, 30).log_likelihood
        == run_bootstrap_pass(TAPE, 100, 5).log_likelihood
    )


def test_pass_stops_at_row_where_all_weights_are_zero():
    tape = TAPE.copy()
    tape[2, 1] = math.inf
    result = run_bootstrap_pass(tape, 10, 1)
    assert (result.log_likelihood, result.collapse_row_index) == (-math.inf, 2)
    assert np.isnan(result.log_likelihood_terms).tolist() == [False] * 3 + [True] * 3


@pytest.mark.parametrize("shape", ["normal", "ties", "heavy tails"])
def test_weighted_statistics_match_numpy(shape):
    generator = np.random.default_rng(0)
    values = {
        "normal": generator.normal(size=3000),
        "ties": generator.poisson(2.0, 3000) * 1.0,
        "heavy tails": generator.standard_cauchy(3000) ** 3,
    }[shape]
    weights, out = generator.dirichlet([0.5] * 3000), np.empty(N_STATISTICS)
    compute_weighted_statistics(values, weights, out, np.empty((5, 3000)))
    mean = weights @ values
    quantiles = np.quantile(values, QUANTILE_LEVELS, weights=weights, method="inverted_cdf")
    np.testing.assert_allclose(out, [mean, math.sqrt(weights @ (values - mean) ** 2), *quantiles])


def test_filter_caches_release_model_boxes():
    def run_with_closure():
        offset = np.zeros(1)

        def propagate(particles):
            particles[:] = offset

        propagate_box = filters.box(propagate)
        state = filter_pass.create_pass_state(None, TAPE, 1, 10, 1)
        spec = filter_pass.ParticleFilterSpec(compiled=False)
        filter_pass.run_pass(propagate_box, BOXES[1], state, 30, None, spec)
        assert add_parameter_perturbation(propagate_box) is add_parameter_perturbation(
            propagate_box
        )
        return weakref.ref(offset)

    reference = run_with_closure()
    gc.collect()
    assert reference() is None


def test_close_caches_compiled_machine_for_lifetime_of_filter():
    machine = filters.bootstrap(*BOXES, filters.box(filter_pass.no_summary))
    reference = weakref.ref(filters.close(machine))
    gc.collect()
    assert filters.close(machine) is reference()
    del machine
    gc.collect()
    assert reference() is None
