"""The `hub-forecast` example, on its simulated data and on the FluSight case."""

import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import polyfilter

OPTIONS = {"horizon": 4, "target": "wk inc flu hosp", "seed": 1, "report": False}


def test_example_forecasts_across_missing_and_faulty_reports(tmp_path):
    directory = polyfilter.example("hub-forecast", tmp_path)
    model_path = directory / "model.toml"
    data = pd.read_csv(directory / "vintages/2025-01-11.csv", dtype={"location": str})
    clean = polyfilter.forecast(model_path, data, particles=4_000, **OPTIONS)
    data = data[data["date"] > "2024-10-31"]
    faulty = data.assign(admissions=data["admissions"].mask(data["date"] == "2024-11-16", 0))
    result = polyfilter.forecast(model_path, faulty, particles=4_000, **OPTIONS)
    assert len(result.hubverse) == 3 * 4 * 23
    assert (
        result.observations["q50"]
        .between(clean.observations["q25"], clean.observations["q75"])
        .all()
    )


def test_simulation_takes_its_calendar_from_history(tmp_path):
    model_path = polyfilter.example("hub-forecast", tmp_path) / "model.toml"
    simulated = polyfilter.simulate(model_path, steps=2, seed=1).data
    history = pd.read_csv(tmp_path / "history.csv", parse_dates=["date"])
    assert list(simulated["date"][:2]) == list(history["date"][:2])


@pytest.mark.slow
def test_example_beats_flusight_ensemble(shared, tmp_path):
    case, directory = shared / "cases/flusight", polyfilter.example("hub-forecast", tmp_path)
    for name in ("locations.csv", "history.csv"):
        shutil.copyfile(case / name, directory / name)
    options = OPTIONS | {"truth": case / "truth.csv", "out": tmp_path / "out"}
    result = polyfilter.backtest(directory / "model.toml", case / "vintages", **options)
    command = [sys.executable, case / "score.py", tmp_path / "out/hubverse.csv", "--json"]
    scores = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    assert scores["forecast"]["relative_wis"] <= 0.64
    assert scores["forecast"]["coverage_95"] >= 0.88
    assert result.wis == pytest.approx(scores["forecast"]["wis"])
    assert result.coverage_95 == pytest.approx(scores["forecast"]["coverage_95"])
    # The hub's baseline resamples the changes of a shorter period.
    assert result.baseline_wis == pytest.approx(scores["baseline"]["wis"], rel=0.03)
