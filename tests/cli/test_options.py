import json
import os
import subprocess
import sys
from inspect import signature

import click
import pytest
from click.testing import CliRunner

import polyfilter
from polyfilter.cli.commands import app


@pytest.mark.parametrize("name", app.commands)
def test_command_has_parameters_of_its_function_with_help(name):
    command, function = app.commands[name], signature(getattr(polyfilter, name))
    names = {parameter.name for parameter in command.params} - {"json"}
    assert names == function.parameters.keys() - {"executor", "progress"}
    for parameter in command.params:
        assert parameter.help.endswith(".")
        if isinstance(parameter, click.Option):
            assert parameter.opts[0] == f"--{parameter.name.rstrip('_').replace('_', '-')}"


def test_omitted_options_take_function_defaults(tmp_path):
    directory = polyfilter.example("cell-cycle", tmp_path / "example")
    inputs = str(directory / "model.toml"), str(directory / "data.csv")
    arguments = ["filter", *inputs, "--seed=1", "--json", "--no-report", f"--out={tmp_path}/out"]
    printed = CliRunner().invoke(app, arguments).stdout
    result = polyfilter.filter(*inputs, seed=1, set={})
    assert json.loads(printed) == result.summary
    assert polyfilter.load_result(tmp_path / "out").provenance == result.provenance


def test_version_option_prints_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"polyfilter {polyfilter.__version__}\n"


def test_filter_prints_final_state_of_each_series(tmp_path):
    model, data = tmp_path / "model.toml", tmp_path / "data.csv"
    model.write_text(
        '[time]\nstart = 0\nstep = 1\n[stocks]\nlevel = 0\n[flows]\nrise = { to = "level", '
        'rate = "10" }\n[observations]\nseen = "normal(mean=level, sd=1)"\n'
    )
    data.write_text("time,series,seen\n1,a,10\n2,a,20\n3,a,30\n1,b,10\n2,b,20\n")
    printed = CliRunner().invoke(app, ["filter", str(model), str(data)]).stdout
    rows = [line.split() for line in printed.partition("At the last row:\n")[2].splitlines()]
    assert [row[:4] for row in rows if "level" in row] == [
        ["3", "a", "level", "30"],
        ["2", "b", "level", "20"],
    ]


def test_example_prints_json(tmp_path):
    def run_example(*arguments):
        return json.loads(CliRunner().invoke(app, ["example", *arguments, "--json"]).stdout)

    assert run_example() == polyfilter.example()
    assert run_example("flu", str(tmp_path)) == {"folder": str(tmp_path)}
    assert (tmp_path / "model.toml").exists()


@pytest.mark.parametrize("name", ["cell-cycle", "flu"])
@pytest.mark.parametrize(("verb", "option"), [("filter", "--replicates"), ("sample", "--chains")])
def test_task_count_beyond_memory_is_rejected(name, verb, option, tmp_path):
    directory = polyfilter.example(name, tmp_path)
    inputs = str(directory / "model.toml"), str(directory / "data.csv")
    outcome = CliRunner().invoke(app, [verb, *inputs, option, str(10**14)])
    assert (outcome.exit_code, outcome.stdout) == (2, "")
    assert "Ask for fewer" in outcome.stderr


def test_printed_data_equal_saved_data_under_legacy_encoding(tmp_path):
    network = tmp_path / "network.bnet"
    network.write_text("targets, factors\nκB, !`-β`\n`-β`, κB\n", "utf-8")
    command = [sys.executable, "-m", "polyfilter", "simulate", network, "--seed=1"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    printed = subprocess.run(command, capture_output=True, check=True, env=environment).stdout
    polyfilter.simulate(network, seed=1, out=tmp_path / "out", report=False)
    assert printed.splitlines() == (tmp_path / "out" / "data.csv").read_bytes().splitlines()


@pytest.mark.parametrize(
    ("noise", "sd", "options", "status"),
    [
        ("{ A = 0.1 }", "{ A = 1 }", ["--set=A=1"], 0),
        ("0.9", "1", [], 2),
        ("0.1", "-1", [], 2),
        ("0.1", "1", ["--set=update=2"], 2),
    ],
)
def test_check_validates_values_without_gene_names(noise, sd, options, status, tmp_path):
    model = tmp_path / "model.toml"
    model.write_text(f'[network]\nunknown = "all"\nnoise = {noise}\n[observation]\nsd = {sd}\n')
    outcome = CliRunner().invoke(app, ["check", str(model), *options])
    assert outcome.exit_code == status
    assert ("but must be" in outcome.stderr) == bool(status)
