"""The verbs on a GPU make the CPU's draws, so their results differ only by rounding."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cuda_simulator import SimulatedDevice

import polyfilter
from polyfilter.api.sources import load_data, load_family
from polyfilter.backends.cuda import weight_kernels
from polyfilter.errors import InputError
from polyfilter.io.model_file import read_model
from polyfilter.protocols.options import FilterOptions
from polyfilter.stockflow import cuda_program, cuda_system
from polyfilter.stockflow.model import Flow

SETTINGS = {"particles": 701, "seed": 3, "threads": 1, "set": {"beta": 0.9, "reporting": 0.5}}


@pytest.fixture(scope="module")
def data(model_path):
    """Two series of different lengths, with a gap."""
    table = polyfilter.simulate(model_path, steps=12, series=2, seed=1).data
    table = table.iloc[:-3].astype({"cases": float})
    table.loc[4, "cases"] = math.nan
    return table


def run_on_both(verb, *arguments, **options):
    """Return the results of `verb` on the GPU and on the CPU."""
    return [verb(*arguments, device=device, **options) for device in ("cuda", "cpu")]


def assert_tables_match(actual, expected, *names):
    for name in names:
        pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name), rtol=1e-9)


@pytest.mark.parametrize("deterministic", [False, True])
def test_simulate_matches_cpu(device, model_path, deterministic):
    options = {"steps": 6, "series": 40, "seed": 2, "deterministic": deterministic}
    assert_tables_match(*run_on_both(polyfilter.simulate, model_path, **options), "data", "states")


def test_filter_matches_cpu(device, model_path, data):
    actual, expected = run_on_both(polyfilter.filter, model_path, data, smooth=True, **SETTINGS)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-12)
    assert actual.summary["standard_error"] == pytest.approx(expected.summary["standard_error"])
    assert actual.tables.keys() == expected.tables.keys()
    assert_tables_match(actual, expected, *actual.tables)


@pytest.mark.parametrize("particle_count", [1, 16, 17, 4099])
def test_filter_matches_cpu_for_any_shape_of_weight_tree(device, model_path, data, particle_count):
    options = SETTINGS | {"particles": particle_count}
    actual, expected = run_on_both(polyfilter.filter, model_path, data, **options)
    assert_tables_match(actual, expected, "steps", "states")


@pytest.mark.parametrize("device", [pytest.param("gpu", marks=pytest.mark.gpu)], indirect=True)
@pytest.mark.parametrize("case", ["london", "dacca"])
def test_log_likelihood_matches_reference(device, shared, case):
    directory = shared / "cases" / case
    reference = json.loads((directory / "expected.json").read_text())
    paths = directory / "model.toml", directory / "data.csv"
    result = polyfilter.filter(*paths, particles=100_000, seed=1, device="cuda")
    expected = pytest.approx(reference["log_likelihood"], abs=reference["tolerance"])
    assert result.log_likelihood == expected


def test_smoother_replays_segments_like_cpu(device, model_path, data, monkeypatch):
    monkeypatch.setattr("polyfilter.filters.replay.MAX_HISTORY_BYTES", 1)
    actual, expected = run_on_both(polyfilter.filter, model_path, data, smooth=True, **SETTINGS)
    assert_tables_match(actual, expected, *actual.tables)


def test_replicates_do_not_depend_on_batch_size(device, model_path, data, monkeypatch):
    filter_counts, launch_kernel = set(), device.launch_kernel

    def record_launch(kernel, batch, item_count):
        if batch.particle_count == SETTINGS["particles"]:
            filter_counts.add(batch.filter_count)
        launch_kernel(kernel, batch, item_count)

    monkeypatch.setattr(device, "launch_kernel", record_launch)
    options = SETTINGS | {"replicates": 6, "device": "cuda"}
    batched = polyfilter.filter(model_path, data, **options)
    assert max(filter_counts) > 2
    filter_counts.clear()
    monkeypatch.setattr(device, "measure_available_bytes", lambda: 500_000)
    limited = polyfilter.filter(model_path, data, **options)
    assert max(filter_counts) <= 2
    assert limited.summary["log_likelihood"] == batched.summary["log_likelihood"]
    pd.testing.assert_frame_equal(limited.states, batched.states, check_exact=True)


@pytest.mark.parametrize("devices", [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_saved_filter_continues_on_either_device(device, model_path, data, devices, tmp_path):
    earlier = data[data["time"] <= 6]
    polyfilter.filter(
        model_path, earlier, device=devices[0], out=tmp_path, report=False, **SETTINGS
    )
    continued = polyfilter.filter(model_path, data, device=devices[1], from_=tmp_path)
    expected = polyfilter.filter(model_path, data, **SETTINGS)
    assert continued.warnings == expected.warnings
    assert_tables_match(continued, expected, "steps", "states")


def test_forecast_matches_cpu(device, model_path, data):
    actual, expected = run_on_both(polyfilter.forecast, model_path, data, horizon=3, **SETTINGS)
    assert_tables_match(actual, expected, "states", "observations")


def test_backtest_matches_cpu(device, model_path, data):
    options = SETTINGS | {"horizon": 2, "start": 7}
    actual, expected = run_on_both(polyfilter.backtest, model_path, data, **options)
    assert_tables_match(actual, expected, *actual.tables)


def test_metropolis_chains_match_cpu(device, model_path, data):
    options = {"method": "metropolis", "iterations": 20, "chains": 2, "particles": 30, "seed": 1}
    actual, expected = run_on_both(polyfilter.sample, model_path, data.iloc[:5], **options)
    pd.testing.assert_frame_equal(actual.draws, expected.draws, rtol=1e-6)


@pytest.mark.slow
def test_smc_matches_cpu(device, model_path, data):
    options = {"method": "smc", "particles": 40, "seed": 1}
    actual, expected = run_on_both(polyfilter.sample, model_path, data.iloc[:8], **options)
    assert actual.log_evidence == pytest.approx(expected.log_evidence, abs=1e-6)


@pytest.mark.slow
def test_filter_under_priors_matches_cpu(device, model_path, data, tmp_path):
    shutil.copy(model_path.with_name("inputs.csv"), tmp_path)
    path = tmp_path / "model.toml"
    path.write_text(re.sub(r"value = [\d.]+, ", "", model_path.read_text()))
    actual, expected = run_on_both(polyfilter.filter, path, data.iloc[:4], particles=30, seed=1)
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-9)
    # The states are means of other draws from the same particles, with an error of about 0.5%.
    np.testing.assert_allclose(actual.states[["S", "I"]], expected.states[["S", "I"]], rtol=0.025)


def test_if2_pass_walks_with_the_given_covariance(device, model_path, data):
    family = load_family(model_path)
    family.move_to_gpu()
    unobserved = load_data(family, data)
    series = [replace(item, values=item.values * math.nan) for item in unobserved.series]
    options = FilterOptions()
    model = family.bind_data(replace(unobserved, series=tuple(series)), {}, options)
    size, covariance = 20_000, np.array([[0.09, -0.03], [-0.03, 0.04]])
    swarm, _ = model.build_likelihood().filter_swarm(np.full((2, size), 0.25), covariance, 1)
    np.testing.assert_allclose(swarm.mean(axis=1), 0.25, atol=4 * 0.3 / math.sqrt(size))
    np.testing.assert_allclose(np.cov(swarm), covariance, atol=4 * 0.09 * math.sqrt(2 / size))


def test_fit_resumes_from_a_checkpoint_of_the_cpu(device, model_path, data, tmp_path):
    options = {"method": "iterated", "budget": 60, "particles": 200, "seed": 1, "threads": 1}
    calls = iter(range(10))

    def interrupt(*_):
        if next(calls, None) is None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        polyfilter.fit(model_path, data, out=tmp_path, progress=interrupt, **options)
    actual = polyfilter.fit(
        model_path, data, out=tmp_path, resume=True, report=False, device="cuda", **options
    )
    expected = polyfilter.fit(model_path, data, **options)
    # The likelihood of either estimate has a Monte Carlo sd of about 0.3.
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1.5)


def test_gradient_fit_matches_cpu(device, model_path, data):
    model = read_model(model_path)
    flows = {"infection": Flow("S", "I", rate="beta * S * I / 2000")}
    flows["recovery"] = Flow("I", rate="recovery_rate * I")
    actual, expected = run_on_both(polyfilter.fit, replace(model, flows=flows), data, seed=1)
    assert actual.summary["method"] == "gradient"
    assert actual.log_likelihood == pytest.approx(expected.log_likelihood, abs=1e-5)


def test_model_without_a_step_gets_that_of_the_cpu(device, model_path):
    model = read_model(model_path)
    model = replace(model, time=replace(model.time, step=None))
    assert_tables_match(*run_on_both(polyfilter.simulate, model, steps=3, seed=1), "states")
    flows = {"recovery": Flow("I", rate="recovery_rate * I")}
    with pytest.raises(InputError, match="adaptive solver runs only on the CPU"):
        polyfilter.simulate(replace(model, flows=flows, observations={}), steps=3, device="cuda")


def test_imported_model_matches_cpu(device):
    path = Path(polyfilter.__file__).parent / "examples" / "weekly-cases" / "model.toml"
    actual, expected = run_on_both(polyfilter.simulate, path, steps=4, seed=1)
    assert_tables_match(actual, expected, "data", "states")


def test_progress_callback_interrupts_a_filter(device, model_path, data):
    def interrupt(label, completed, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        polyfilter.filter(model_path, data, replicates=3, device="cuda", progress=interrupt)
    assert math.isfinite(
        polyfilter.filter(model_path, data, device="cuda", **SETTINGS).log_likelihood
    )


@pytest.mark.parametrize("assignments", [{"recovery_rate": -1}, {"reporting": -0.001}])
def test_domain_error_has_the_message_of_the_cpu(device, model_path, data, assignments):
    model, messages, data = read_model(model_path), [], data.iloc[:12]
    model = replace(model, parameters={**model.parameters, "reporting": 0.5})
    for name in "cuda", "cpu":
        with pytest.raises(InputError) as error:
            polyfilter.filter(
                model, data, device=name, **SETTINGS | {"set": {"beta": 1, **assignments}}
            )
        messages.append(str(error.value))
    assert messages[0] == messages[1]


def test_impossible_row_has_the_warning_of_the_cpu(device, model_path, data):
    data = data.assign(signal=data["signal"].where(data.index != 7, 1e200))
    actual, expected = run_on_both(polyfilter.filter, model_path, data, **SETTINGS)
    assert actual.log_likelihood == -math.inf
    assert "signal" in actual.warnings[0]
    assert actual.warnings == expected.warnings


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"filter": "auxiliary"}, "only the bootstrap filter"),
        ({"resampling": "multinomial"}, "only the bootstrap filter"),
        ({"scheduler": "tcp://127.0.0.1:1"}, "omit --scheduler"),
        ({"device": "gpu"}, "device must be 'cpu' or 'cuda'; got 'gpu'"),
    ],
)
def test_unsupported_option_is_rejected(device, model_path, data, options, message):
    with pytest.raises(InputError, match=message):
        polyfilter.filter(model_path, data, **SETTINGS | {"device": "cuda"} | options)


def test_filter_that_exceeds_free_memory_is_rejected(device, model_path, data, monkeypatch):
    monkeypatch.setattr(device, "measure_available_bytes", lambda: 10_000)
    with pytest.raises(InputError, match=r"701 particles needs .* GB of GPU memory"):
        polyfilter.filter(model_path, data, device="cuda", **SETTINGS)


def test_model_with_too_many_operations_is_rejected(device, model_path, monkeypatch):
    monkeypatch.setattr(cuda_program, "MAX_INSTRUCTION_COUNT", 10)
    cuda_program.get_cached_cuda_program.cache_clear()
    with pytest.raises(InputError, match="must have at most 10 operations"):
        polyfilter.simulate(model_path, steps=2, device="cuda")


def test_boolean_network_is_rejected(tmp_path):
    (path := tmp_path / "network.bnet").write_text("targets, factors\nA, !B\nB, A\n")
    with pytest.raises(InputError, match="only stock-and-flow and imported models"):
        polyfilter.simulate(path, device="cuda")


def test_missing_extra_is_reported(model_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "polyfilter.backends.cuda.driver", None)
    cuda_system.open_gpu.cache_clear()
    with pytest.raises(InputError, match="needs the extra `cuda`"):
        polyfilter.simulate(model_path, device="cuda")


def test_command_without_a_visible_gpu_fails_with_the_cause(model_path):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    command = sys.executable, "-m", "polyfilter", "simulate", model_path, "--device", "cuda"
    process = subprocess.run(command, capture_output=True, text=True, env=environment)
    assert process.returncode == 2
    assert "--device cuda: the NVIDIA driver" in process.stderr


def test_device_that_disagrees_with_the_cpu_is_rejected():
    class FaultyDevice(SimulatedDevice):
        def launch_kernel(self, kernel, batch, item_count):
            is_skipped = kernel is weight_kernels.record_row and batch.row == 3
            super().launch_kernel(
                kernel, batch._replace(row=99) if is_skipped else batch, item_count
            )

    with pytest.raises(InputError, match="a test filter has a log-likelihood of"):
        cuda_system.create_checked_queue(FaultyDevice())
