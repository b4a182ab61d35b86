"""The grouped auxiliary filter has the same distribution as the published one."""

import numpy as np
import pytest
from boolean.models import NOISY_GAUSSIAN, build_ring_model, load_filter_inputs
from scipy import stats

from polyfilter.boolean.states import particle_groups
from polyfilter.boolean.states.filter_runner import NetworkFilterSettings, run_network_filter_pass


def test_grouped_and_ungrouped_filters_have_same_distribution(tmp_path):
    model, settings = build_ring_model(6, NOISY_GAUSSIAN), NetworkFilterSettings("auxiliary", 1_030)
    bound = load_filter_inputs(*model.write(tmp_path))
    grouped = [run_network_filter_pass(settings, *bound, key) for key in range(1_500)]
    ungrouped = [
        run_network_filter_pass(settings, *bound, key, record_history=True)
        for key in range(1_500, 3_000)
    ]
    assert "groups" in grouped[0].state
    assert "groups" not in ungrouped[0].state
    for statistic in (lambda output: output.log_likelihood, lambda output: output.ess[2:].sum()):
        assert (
            stats.ks_2samp(*([*map(statistic, runs)] for runs in (grouped, ungrouped))).pvalue
            > 1e-3
        )
    exact = model.forward_backward().log_likelihood
    ratios = np.exp([output.log_likelihood - exact for output in grouped])
    assert abs(ratios.mean() - 1) < 4 * stats.sem(ratios) < 0.02


@pytest.mark.parametrize(
    ("size", "n_outputs"), [(1_024, 1), (5_001, 40), (9_000, 4_000), (70_001, 2**32)]
)
def test_group_particles_preserves_weight_of_each_output(size, n_outputs):
    generator = np.random.default_rng(size)
    outputs, weights = (
        generator.integers(n_outputs, size=(1, size), dtype=np.uint64),
        generator.random(size),
    )
    groups = particle_groups.allocate_group_fields(size)["groups"]
    factors = 1 / generator.integers(1, 9, size)
    count = particle_groups.group_particles(outputs, weights, factors, groups)
    distinct, particle_output_indices = np.unique(outputs[0], return_inverse=True)
    group_output_indices = np.searchsorted(distinct, groups.rule_outputs[0, :count])
    assert (distinct[group_output_indices] == groups.rule_outputs[0, :count]).all()
    assert count == n_outputs or n_outputs > 40
    for sums, terms in (
        (groups.weight_sums, weights),
        (groups.squared_weight_sums, factors * weights**2),
    ):
        np.testing.assert_allclose(
            np.bincount(group_output_indices, sums[:count]),
            np.bincount(particle_output_indices, terms),
        )
