import subprocess
import sys
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from continuous import local_level

import polyfilter
from polyfilter import InputError
from polyfilter.own import TimeSettings
from polyfilter.stockflow.model import StockFlowModel


@pytest.fixture(params=["flu", "cell-cycle"])
def example(request, tmp_path):
    directory = polyfilter.example(request.param, tmp_path / "example")
    options = {"particles": 700, "replicates": 2, "seed": 5, "set": {"rho": 0.9}}
    if request.param == "cell-cycle":
        options |= {"filter": "adapted", "set": {"noise": 0.07}}
    return directory / "model.toml", pd.read_csv(directory / "data.csv")[:14], options


@pytest.mark.parametrize("first_new", [0, 6, 8])
@pytest.mark.parametrize("smooth", [False, True])
def test_continued_filter_equals_one_run(example, first_new, smooth):
    model, data, options = example
    early = polyfilter.filter(model, data[:8], **options)
    later = polyfilter.filter(model, data[first_new:], from_=early, smooth=smooth)
    assert later == polyfilter.filter(model, data, smooth=smooth, **options)


def test_saved_online_filter_continues_in_another_process(example, tmp_path):
    model, data, options = example
    online = polyfilter.Online(model, **options)
    for row in data[:4].to_dict("records"):
        online.update(row)
    online.save(tmp_path / "early")
    data[4:].to_csv(tmp_path / "new.csv", index=False)
    command = ["filter", model, "new.csv", "--from", "early", "--out", "late", "--no-report"]
    subprocess.run([sys.executable, "-m", "polyfilter", *command], cwd=tmp_path, check=True)
    complete = polyfilter.filter(model, data, **options)
    assert polyfilter.load_result(tmp_path / "late") == complete
    assert polyfilter.Online(model, from_=tmp_path / "early").update(data[4:]) == complete


def test_revising_earlier_rows_requires_complete_table(example):
    model, data, options = example
    early, changed = polyfilter.filter(model, data[:8], **options), data.copy()
    changed.iloc[2, 1] += 1
    for rows, message in (
        (changed[1:], "3 has changed"),
        (data.drop(4), "5 was in"),
        (data[:5], "6 was"),
    ):
        with pytest.raises(InputError, match=message):
            polyfilter.filter(model, rows, from_=early)
    without_one = polyfilter.filter(model, data[:8].drop(2), **options)
    for before, rows in ((early, changed), (without_one, data)):
        revised = polyfilter.filter(model, rows, from_=before)
        complete = polyfilter.filter(model, rows, **options)
        assert "3 was revised or added" in revised.warnings[0]
        assert revised.log_likelihood == complete.log_likelihood
        assert revised.states.equals(complete.states)


@pytest.mark.parametrize("labels", ["AB", "BA"])
def test_continued_filter_aligns_dates_of_new_series(labels):
    model = local_level.build_model(TimeSettings(start=datetime(2024, 2, 26), step=0.25))
    dates = pd.date_range("2024-02-27 07:20", periods=6, freq="31h")
    data = pd.concat(
        [local_level.simulate_data(6, n).assign(time=dates, series=labels[n]) for n in range(2)]
    )
    options = {"seed": 1, "particles": 300}
    early = polyfilter.filter(model, data[:3], **options)
    later = polyfilter.filter(model, data[3:], from_=early)
    assert later == polyfilter.filter(model, data, **options)
    with pytest.raises(InputError, match="dates for times"):
        polyfilter.filter(model, data.assign(time=np.arange(12)), from_=early)


def test_continued_filter_sorts_new_series_in_every_family(example):
    model, data, options = example
    data = pd.concat([data[:5].assign(series=label) for label in ("run 10", "run 2")])
    early = polyfilter.filter(model, data[:5], **options)
    later = polyfilter.filter(model, data[5:], from_=early)
    assert later == polyfilter.filter(model, data, **options)


def test_earlier_rows_are_refiltered_only_if_settings_change():
    model, data, steps = local_level.build_model(), local_level.simulate_data(), []
    early = polyfilter.filter(model, data[:18], seed=1, particles=100)
    polyfilter.filter(model, data, from_=early, progress=lambda *report: steps.append(report))
    assert max(done for _, done, _ in steps) == 2
    later = polyfilter.filter(model, data[18:], from_=early, set={"walk": 2})
    assert "filtered again" in later.warnings[0]
    complete = polyfilter.filter(model, data, seed=1, particles=100, set={"walk": 2})
    assert later.log_likelihood == complete.log_likelihood


def test_continuing_result_of_another_model_raises(example):
    model, data, _ = example
    other = polyfilter.filter(local_level.build_model(), local_level.simulate_data(), particles=10)
    with pytest.raises(InputError, match="--from: that result is not of"):
        polyfilter.filter(model, data, from_=other)


def test_earlier_rows_are_refiltered_if_their_inputs_change(tmp_path):
    model, data = tmp_path / "model.toml", pd.DataFrame({"time": [1, 2, 3], "seen": [1, 3, 4]})
    model.write_text(
        '[time]\nstart = 0\nstep = 0.5\n[inputs]\nfile = "inputs.csv"\n[stocks]\nall = 0\n'
        '[flows]\nnew = { to = "all", arrivals = "demand" }\n'
        '[observations]\nseen = "poisson(mean=all + 1)"'
    )

    def run(inputs, rows, **options):
        (tmp_path / "inputs.csv").write_text(f"time,demand\n0,1\n{inputs}")
        return polyfilter.filter(model, rows, seed=1, particles=300, **options)

    early = run("5,2", data[:2])
    for inputs, affects_earlier_rows in (("5,20", True), ("3,9\n5,2", True), ("5,2\n6,20", False)):
        later = run(inputs, data[2:], from_=early)
        assert later.log_likelihood == run(inputs, data).log_likelihood
        assert (
            any("filtered again" in warning for warning in later.warnings) == affects_earlier_rows
        )


def test_earlier_rows_are_refiltered_if_parameters_swap_names():
    model = StockFlowModel(
        parameters={"mean": 1, "sd": 2},
        stocks={"level": "normal(mean, sd)"},
        observations={"seen": "normal(level, 1)"},
        time=TimeSettings(start=0, step=1),
    )
    swapped = replace(model, parameters={"sd": 1, "mean": 2})
    data, options = pd.DataFrame({"time": [1, 2], "seen": 1.5}), {"seed": 1, "particles": 50}
    later = polyfilter.filter(swapped, data, from_=polyfilter.filter(model, data[:1], **options))
    assert later.log_likelihood == polyfilter.filter(swapped, data, **options).log_likelihood
