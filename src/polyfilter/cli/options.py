"""The Click type, metavar and help of each verb parameter. Names and defaults are the verb's."""

from inspect import Parameter
from pathlib import Path
from typing import Any, NamedTuple

import click

from polyfilter.registry import MethodKind, format_method_list

PATH_TYPE = click.Path(path_type=Path, readable=False)
PYTHON_ONLY_PARAMETERS = ("executor", "progress")
ASSIGNMENT_OPTIONS = ("set", "change", "phenotype")
"""Repeatable NAME=VALUE options, which a verb takes as one mapping."""
_REPEATABLE_OPTIONS = (*ASSIGNMENT_OPTIONS, "threshold")
JSON_OPTION = click.Option(
    ["--json"], is_flag=True, help="Print only the summary, as one JSON object."
)


class _OptionSpec(NamedTuple):
    """The arguments of a `click.Parameter`. A flag has no `metavar`."""

    type: Any
    metavar: str | None
    help: str


def _define_flag(help_text: str) -> _OptionSpec:
    """Return the specification of a Boolean command-line flag with `help_text`."""
    return _OptionSpec(bool, None, help_text)


def _define_method_option(title: str, kind: MethodKind) -> _OptionSpec:
    """Return the specification of a string option whose help lists the algorithms of `kind`."""
    return _OptionSpec(str, "NAME", f"{title}: auto, {format_method_list(kind)}.")


# A key with a verb applies to that verb alone.
_OPTION_SPECS = {
    "model": _OptionSpec(
        PATH_TYPE, "MODEL", "A model file (TOML), or a network, Vensim or XMILE file."
    ),
    "data": _OptionSpec(PATH_TYPE, "DATA", "A table of time series: CSV, TSV or xlsx."),
    "steps": _OptionSpec(
        int, "T", "Number of rows per series. Default: 100, or an imported model's run length."
    ),
    "series": _OptionSpec(int, "K", "Number of independent series to simulate."),
    "interval": _OptionSpec(float, "TIME", "Time between the rows of a stock-and-flow model."),
    "deterministic": _define_flag("Simulate without process or observation noise."),
    "replicates": _OptionSpec(
        int, "R", "Number of independent filter runs, for the log-likelihood's standard error."
    ),
    "smooth": _define_flag("Smooth: condition each state on all rows, including later ones."),
    "budget": _OptionSpec(int, "M", "Maximum number of likelihood evaluations."),
    "profile": _define_flag("Add 95% profile-likelihood intervals. Takes several times as long."),
    "iterations": _OptionSpec(int, "N", "Number of draws per chain, after warm-up."),
    "chains": _OptionSpec(int, "K", "Number of independent Markov chains. Default: 4."),
    "horizon": _OptionSpec(int, "H", "Number of reporting intervals to forecast. Default: 10."),
    "from_": _OptionSpec(PATH_TYPE, "RESULT_DIR", "Continue from the result in this directory."),
    "change": _OptionSpec(
        str, "NAME=VALUE", "Set a parameter or clamp a gene, only after the last row."
    ),
    "quantiles": _OptionSpec(str, "LEVELS", "Quantile levels, such as 0.1,0.5,0.9, or hub."),
    "paths": _OptionSpec(int, "N", "Number of sample paths to return."),
    "threshold": _OptionSpec(str, "NAME=VALUE", "Add the probability that NAME exceeds VALUE."),
    "since": _OptionSpec(str, "TIME", "Include the data from this time on in totals and peaks."),
    "target": _OptionSpec(str, "TARGET", "Write hubverse.csv with this target, or COLUMN=TARGET."),
    "filter": _define_method_option("Filter", MethodKind.FILTER),
    "particles": _OptionSpec(int, "N", "Number of particles. More reduce the Monte Carlo error."),
    "resampling": _OptionSpec(
        str, "NAME", f"Resampling scheme: {format_method_list(MethodKind.RESAMPLER)}."
    ),
    "set": _OptionSpec(str, "NAME=VALUE", "Override a value of the model for the entire run."),
    "seed": _OptionSpec(int, "N", "Random seed. Default: one is generated and printed."),
    "threads": _OptionSpec(int, "N", "Number of threads. Default: one per core."),
    "device": _OptionSpec(str, "NAME", "Processor: cpu, or cuda (an NVIDIA GPU)."),
    "scheduler": _OptionSpec(str, "ADDRESS", "Run on the workers of this Dask scheduler."),
    "out": _OptionSpec(PATH_TYPE, "DIR", "Output directory for the tables, summary and report."),
    "resume": _define_flag("Resume the interrupted run from its checkpoint in --out."),
    "force": _define_flag("Allow --out to contain other files. None is deleted."),
    "report": _define_flag("Write report.html to --out."),
    "fit method": _define_method_option("Estimator", MethodKind.ESTIMATOR),
    "sample method": _define_method_option("Sampler", MethodKind.SAMPLER),
    "backtest data": _OptionSpec(
        PATH_TYPE, "DATA", "A table of time series, or a directory of vintages named by date."
    ),
    "truth": _OptionSpec(
        PATH_TYPE, "FILE", "The values to score against. Default: the latest data."
    ),
    "start": _OptionSpec(
        str, "TIME", "The first origin, which is a row's time or a vintage's date."
    ),
    "every": _OptionSpec(int, "K", "Number of rows or vintages between origins."),
    "compare results": _OptionSpec(PATH_TYPE, "RESULT_DIR...", "Results of the same data."),
    "ensemble results": _OptionSpec(PATH_TYPE, "RESULT_DIR...", "Backtests of the same data."),
    "update": _OptionSpec(str, "NAME", "How the genes update: synchronous or asynchronous."),
    "phenotype": _OptionSpec(str, "GENE=VALUE", "A value, 0 or 1, that the attractor must have."),
    "max_clamps": _OptionSpec(int, "K", "Maximum number of genes to clamp together."),
    "design steps": _OptionSpec(int, "T", "Rows per experiment. Default: as in a typical series."),
    "plan": _OptionSpec(PATH_TYPE, "PLAN", "A TOML file with a table for each scenario."),
    "scenarios data": _OptionSpec(PATH_TYPE, "[DATA]", "A table of time series to condition on."),
    "check data": _OptionSpec(
        PATH_TYPE, "[DATA]", "A table of time series to validate against the model."
    ),
}


def build_click_parameter(verb: str, parameter: Parameter) -> click.Parameter:
    """Return an option for a keyword-only `parameter` of `verb`, and otherwise an argument."""
    spec = _OPTION_SPECS.get(f"{verb} {parameter.name}") or _OPTION_SPECS[parameter.name]
    if parameter.kind is not parameter.KEYWORD_ONLY:
        is_required = parameter.default is parameter.empty
        count = -1 if str(spec.metavar).endswith("...") else 1
        return click.Argument([parameter.name], required=is_required, nargs=count, **spec._asdict())
    name = parameter.name.rstrip("_").replace("_", "-")
    return click.Option(
        [f"--{name}/--no-{name}" if parameter.default is True else f"--{name}", parameter.name],
        is_flag=spec.type is bool,
        multiple=name in _REPEATABLE_OPTIONS,
        default=parameter.default,
        show_default=bool(parameter.default),
        **spec._asdict(),
    )
