import numpy as np
import pytest
from continuous import latent_counts, local_level

import polyfilter
from polyfilter import InputError
from polyfilter.api.sources import load_family
from polyfilter.continuous.problem import build_problem
from polyfilter.protocols.options import FilterOptions
from polyfilter.report.phrases import format_log_likelihood

SETTINGS = {"reversion": 0.2, "noise": 0.3, "scale": 20.0}
REGION_COUNT = 12


@pytest.fixture(scope="module")
def regions(tmp_path_factory):
    """A model of independent regions, its data, and each region's exact states."""
    model = latent_counts.write_model(tmp_path_factory.mktemp("regions"), REGION_COUNT, **SETTINGS)
    counts = latent_counts.simulate_counts(12, REGION_COUNT, **SETTINGS)
    exact = [latent_counts.run_grid_smoother(column, **SETTINGS) for column in counts.T]
    return model, latent_counts.tabulate_counts(counts), exact


def test_independent_regions_match_exact_filter_and_smoother(regions):
    model, data, exact = regions
    result = polyfilter.filter(model, data, smooth=True, seed=1)
    assert (result.filter, result.approximate, result.warnings) == ("block", False, [])
    expected = sum(region.log_likelihood for region in exact)
    assert abs(result.log_likelihood - expected) < 4 * result.standard_error < 1
    tolerance = 5 / np.sqrt(result.steps["smoothed_ess"].min())
    for kind in ("filtered", "smoothed"):
        table = getattr(result, f"{kind}_quantiles")
        means, sds = np.transpose(
            [latent_counts.compute_moments(getattr(region, kind)) for region in exact], (1, 0, 2)
        )
        for index in range(REGION_COUNT):
            name = f"level[{index + 1}]"
            assert latent_counts.compute_errors(table, name, means[index], sds[index]) < tolerance
        total = means.sum(axis=0), np.hypot.reduce(sds)
        assert latent_counts.compute_errors(table, "total", *total) < tolerance


def test_forecast_of_independent_regions_starts_from_exact_states(regions):
    model, data, exact = regions
    means, sds = np.transpose([latent_counts.compute_moments(item.filtered[-1]) for item in exact])
    forecast = polyfilter.forecast(model, data, horizon=1, seed=1)
    total = 0.8 * means.sum(), np.sqrt((0.64 * sds**2 + 0.09).sum())
    assert latent_counts.compute_errors(forecast.predicted_quantiles, "total", *total) < 0.06


def test_likelihood_for_searches_and_its_paths_use_components(regions):
    model, data, exact = regions
    system = load_family(model).system
    dataset = polyfilter.filter(model, data, particles=2).continuation.data
    problem = build_problem(system, dataset, {}, FilterOptions())
    bound, values = problem.bound, problem.values
    estimates = [bound.estimate_log_likelihood(values, key, 500) for key in range(40)]
    ratios = np.exp(np.array(estimates) - sum(region.log_likelihood for region in exact))
    assert np.std(estimates) < 1.5
    assert abs(ratios.mean() - 1) < 4 * ratios.std() / np.sqrt(len(ratios))
    output = bound.run_filter(values, 0, 500, path_count=600)
    assert output.log_likelihood == estimates[0]
    paths = output.series[0].paths
    total = paths[:, bound.variables.index("total")]
    np.testing.assert_allclose(total, paths[:, :REGION_COUNT].sum(axis=1), atol=1e-12)
    means, sds = latent_counts.compute_moments(exact[3].smoothed)
    assert (np.abs(paths[:, 3].mean(axis=1) - means) < sds).all()


@pytest.mark.parametrize("coupling", [0, 0.1])
def test_block_filter_continues_and_ignores_thread_count(regions, tmp_path, coupling):
    model, data, _ = regions
    options = {"filter": "block", "particles": 300, "seed": 1, "set": {"coupling": coupling}}
    complete = polyfilter.filter(model, data, threads=2, **options)
    assert complete.approximate == (coupling > 0)
    assert ("approximate" in format_log_likelihood(0.0, complete.summary, "g")) == (coupling > 0)
    polyfilter.filter(model, data[:7], threads=1, out=tmp_path, report=False, **options)
    assert polyfilter.filter(model, data[7:], from_=tmp_path) == complete


def test_named_bootstrap_filter_is_not_split(regions):
    model, data, exact = regions
    result = polyfilter.filter(model, data, filter="bootstrap", particles=500, seed=1)
    assert result.filter == "bootstrap"
    assert result.log_likelihood < sum(region.log_likelihood for region in exact) - 10


def test_default_filter_uses_blocks_only_if_coupled_regions_are_many(tmp_path):
    for region_count, expected in ((2, "bootstrap"), (30, "block")):
        model = latent_counts.write_model(tmp_path, region_count, **SETTINGS)
        counts = latent_counts.simulate_counts(15, region_count, coupling=0.1, **SETTINGS)
        data = latent_counts.tabulate_counts(counts)
        result = polyfilter.filter(model, data, set={"coupling": 0.1}, seed=1)
        assert (result.filter, result.approximate) == (expected, expected == "block")


def test_block_filter_of_weakly_coupled_regions_is_close_to_kalman_filter(tmp_path):
    model = latent_counts.write_model(tmp_path, 10, **SETTINGS)
    text = model.read_text().replace("poisson(scale * exp(level))", "normal(level, 0.3)")
    model.write_text(text.replace("coupling = 0", "coupling = 0.1"))
    data = polyfilter.simulate(model, steps=20, seed=1).data
    exact = polyfilter.filter(model, data, filter="kalman")
    result = polyfilter.filter(model, data, filter="block", seed=1)
    assert abs(result.log_likelihood - exact.log_likelihood) < 0.3 + 4 * result.standard_error < 1
    for name in ("level[1]", "total"):
        rows = exact.filtered_quantiles.query("variable == @name")
        moments = rows["mean"].to_numpy(), rows["sd"].to_numpy()
        assert latent_counts.compute_errors(result.filtered_quantiles, name, *moments) < 0.2


def test_impossible_row_of_one_block_is_named(regions):
    model, data, _ = regions
    result = polyfilter.filter(model, data, set={"scale": 0}, particles=50, seed=1)
    assert "count[1] = " in result.warnings[0]


def test_domain_error_in_a_block_is_raised(regions):
    model, data, _ = regions
    with pytest.raises(InputError, match="mean of poisson is -"):
        polyfilter.filter(model, data, set={"scale": -1}, particles=50, seed=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "two or more random, observed blocks"), ({"resampling": "multinomial"}, "systematic")],
)
def test_block_filter_rejects_what_it_cannot_run(options, message):
    with pytest.raises(InputError, match=message):
        polyfilter.filter(
            local_level.build_model(), local_level.simulate_data(), filter="block", **options
        )
