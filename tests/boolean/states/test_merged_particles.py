"""Entries that stand for several equal particles."""

from dataclasses import replace

import numpy as np
import pytest
from boolean.models import NOISY_GAUSSIAN, build_ring_model, load_filter_inputs
from scipy import stats

from polyfilter.boolean.states.checkpoints import extract_checkpoint
from polyfilter.boolean.states.filter_runner import NetworkFilterSettings, run_network_filter_pass
from polyfilter.boolean.states.merged_particles import PopulationBuffers, draw_merged_states


def test_merged_states_have_the_distribution_of_independent_genes():
    # More than one block of entries, a gene that is never on, and one that follows its rule.
    on_probabilities = np.array([[0.0, 0.0], [0.0, 1.0], *[[0.3, 0.8], [0.5, 0.35]] * 5])
    rule_outputs, count, start = 0b0110_1001_0111, 3_000_000, 5
    buffers = PopulationBuffers(np.zeros(5_000, np.uint64), *np.zeros((3, 5_000)))
    buffers.states[start], buffers.weights[start] = rule_outputs, count
    buffers.log_weights[start] = -7.0
    stop = draw_merged_states(1, on_probabilities, buffers, start, start + 1)
    multiplicities = np.rint(1 / buffers.inverse_multiplicities[start:stop])
    np.testing.assert_allclose(buffers.log_weights[start:stop], np.log(multiplicities) - 7)
    states, genes = buffers.states[start:stop].astype(int), np.arange(len(on_probabilities))
    assert len(set(states)) == len(states) == 2**10
    assert multiplicities.sum() == count
    on = on_probabilities[genes, rule_outputs >> genes & 1]
    expected = count * np.where(states[:, None] >> genes & 1, on, 1 - on).prod(axis=1)
    assert stats.chisquare(multiplicities, expected).pvalue > 1e-3


@pytest.fixture
def inputs(tmp_path):
    return load_filter_inputs(*build_ring_model(6, NOISY_GAUSSIAN).write(tmp_path))


def test_entries_stand_for_every_particle(inputs):
    state = run_network_filter_pass(NetworkFilterSettings("auxiliary", 50_000), *inputs).state
    multiplicities = np.rint(1 / state["inverse_multiplicities"]).astype(int)
    assert multiplicities.sum() == 50_000 > 10 * len(multiplicities)
    weights = np.repeat(state["weights"] / multiplicities, multiplicities)
    assert state["ess"] == pytest.approx(1 / np.square(weights).sum())


def test_resumed_filter_equals_one_run(inputs):
    dynamics, evidence = inputs
    settings = NetworkFilterSettings("auxiliary", 2_000)
    earlier = run_network_filter_pass(settings, dynamics, replace(evidence, tape=evidence.tape[:3]))
    resumed = run_network_filter_pass(
        settings, *inputs, checkpoint=extract_checkpoint(earlier.state)
    )
    expected = run_network_filter_pass(settings, *inputs)
    assert resumed.log_likelihood == expected.log_likelihood
    np.testing.assert_array_equal(resumed.ess, expected.ess)
