"""The verbs, the same for every family of models. The command line is a thin layer over them.

`model` is the path of a model or network file, or a model object. `data` is the path of a table,
a data frame or an array. The options that several verbs share are:

set
    Values that replace the model's for the whole run, by name.
filter, particles, resampling
    The filter's name, its particle count, and the name of its resampling scheme.
    `filter` may also be a function that assembles one: see `polyfilter.filters.Assembly`.
seed
    The random seed; by default one is generated. Results do not depend on the thread count.
threads
    The thread count; by default, one for each core.
device
    "cpu", or "cuda" to run a stock-and-flow model on an NVIDIA GPU.
executor, scheduler
    A `concurrent.futures` executor, or the address of a Dask scheduler, for independent tasks.
resume
    Continue the `fit` or `sample` whose checkpoint is in `out`.
out
    The directory in which to save the result. One run at a time may use it.
force
    Save in `out` even if it holds something other than a result. No file of yours is deleted.
report
    Whether `out` gets report.html.
progress
    A callback that receives a task's label, its completed amount, and its total or None.
"""

from __future__ import annotations

lazy from concurrent.futures import Executor

# The command line reads these signatures, and `--help` must not wait for pandas and Numba.
lazy from polyfilter.api import operations
lazy from polyfilter.api.arguments import (
    AssignmentArguments,
    FilterArguments,
    InputArguments,
    OutputArguments,
    RunArguments,
    VerbRequest,
)
lazy from polyfilter.api.forecasting import (
    ForecastProducts,
    ThresholdArguments,
    TimeArgument,
    run_forecast,
)
lazy from polyfilter.api.results import (
    CheckResult,
    FilterResult,
    FitResult,
    ForecastResult,
    Result,
    SampleResult,
    ScenariosResult,
    SimulateResult,
)
lazy from polyfilter.api.scenario_comparison import run_scenarios
lazy from polyfilter.api.sources import ModelSource
lazy from polyfilter.execution.context import ProgressCallback
lazy from polyfilter.forecasting.quantile_levels import LevelArguments
lazy from polyfilter.io.files import FilePath
lazy from polyfilter.io.scenario_file import ScenarioSource
lazy from polyfilter.io.tables import TableSource
lazy from polyfilter.protocols.boxes import Assembly


def check(
    model: ModelSource,
    data: TableSource | None = None,
    *,
    set: AssignmentArguments | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
) -> CheckResult:
    """Validate and describe `model` and any `data`, without compiling.

    Returns the variables, the unknowns and the size of the data. `set` overrides the model's values
    by name. `out`, `force` and `report` control saving: see `polyfilter.api.verbs`.
    """
    request = VerbRequest(InputArguments(model, data, set), OutputArguments(out, force, report))
    return operations.run_check(request)


def simulate(
    model: ModelSource,
    *,
    steps: int | None = None,
    series: int | None = None,
    interval: float | None = None,
    deterministic: bool = False,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> SimulateResult:
    """Simulate states and observations from `model`.

    Returns `series` independent series (by default 1) of `steps` rows, which for a stock-and-flow
    model are `interval` apart. `deterministic` omits all noise. `set`, `seed`, `threads`, `device`,
    `out`, `force`, `report` and `progress` are described in `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, None, set),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress, device=device),
    )
    return operations.run_simulate(request, steps, series, interval, deterministic)


def filter(
    model: ModelSource,
    data: TableSource,
    *,
    replicates: int = 1,
    smooth: bool = False,
    from_: FilePath | Result | None = None,
    filter: str | Assembly = "auto",
    particles: int | None = None,
    resampling: str | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    scheduler: str | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> FilterResult:
    """Estimate the hidden states of `model` and its log-likelihood, given `data`.

    The spread of `replicates` independent runs gives the standard error. With `smooth`, each state
    is estimated from all the rows instead of the rows so far. `from_` is an earlier result, or its
    directory, to continue with new rows under its seed and settings.

    `filter` names the filter, which uses `particles` particles and the scheme `resampling`. `set`,
    `seed`, `threads`, `device`, `executor`, `scheduler`, `out`, `force`, `report` and `progress`
    are described in `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, data, set, from_),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress, executor, scheduler, device=device),
        FilterArguments(filter, particles, resampling),
    )
    return operations.run_filter(request, replicates, smooth)


def fit(
    model: ModelSource,
    data: TableSource,
    *,
    method: str = "auto",
    budget: int | None = None,
    profile: bool = False,
    filter: str | Assembly = "auto",
    particles: int | None = None,
    resampling: str | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    scheduler: str | None = None,
    out: FilePath | None = None,
    resume: bool = False,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> FitResult:
    """Estimate the unknowns of `model` from `data` by maximum likelihood, then the states.

    `method` names the search, which may evaluate the likelihood `budget` times. `profile` adds a
    95% profile-likelihood interval for each parameter, which takes several times as long. `resume`
    continues from the checkpoint in `out`.

    `filter`, `particles`, `resampling`, `set`, `seed`, `threads`, `device`, `executor`,
    `scheduler`, `force`, `report` and `progress` are described in `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, data, set),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress, executor, scheduler, bool(resume), device=device),
        FilterArguments(filter, particles, resampling),
    )
    return operations.run_fit(request, method, budget, profile)


def sample(
    model: ModelSource,
    data: TableSource,
    *,
    iterations: int | None = None,
    chains: int | None = None,
    method: str = "auto",
    filter: str | Assembly = "auto",
    particles: int | None = None,
    resampling: str | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    scheduler: str | None = None,
    out: FilePath | None = None,
    resume: bool = False,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> SampleResult:
    """Sample the posterior of the unknowns and the states of `model`, given `data`.

    `method` names the sampler. Each of its `chains` keeps `iterations` draws after warm-up.
    `resume` continues from the checkpoint in `out`.

    `filter`, `particles`, `resampling`, `set`, `seed`, `threads`, `device`, `executor`,
    `scheduler`, `force`, `report` and `progress` are described in `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, data, set),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress, executor, scheduler, bool(resume), device=device),
        FilterArguments(filter, particles, resampling),
    )
    return operations.run_sample(request, method, iterations, chains)


def forecast(
    model: ModelSource,
    data: TableSource,
    *,
    horizon: int | None = None,
    from_: FilePath | Result | None = None,
    change: AssignmentArguments | None = None,
    quantiles: LevelArguments | None = None,
    paths: int | None = None,
    threshold: ThresholdArguments | None = None,
    since: TimeArgument | None = None,
    target: str | None = None,
    filter: str | Assembly = "auto",
    particles: int | None = None,
    resampling: str | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    device: str = "cpu",
    executor: Executor | None = None,
    scheduler: str | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> ForecastResult:
    """Predict the states and observations of `model` after the last row of `data`.

    Returns means and quantiles for `horizon` reporting intervals. `change` sets parameters, or
    clamps genes, during those intervals only. The unknowns come from the result or directory
    `from_`, or else from `sample`.

    `quantiles` are the levels, or "hub". `paths` is the number of sample paths to return, and
    `threshold` has the values, by variable, whose probability of being exceeded is returned. Totals
    and peaks include the data from the time `since`. With a `target`, the table `hubverse` is a
    forecast hub's submission.

    `filter`, `particles`, `resampling`, `set`, `seed`, `threads`, `device`, `executor`,
    `scheduler`, `out`, `force`, `report` and `progress` are described in `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, data, set, from_),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress, executor, scheduler, device=device),
        FilterArguments(filter, particles, resampling),
    )
    products = ForecastProducts(quantiles, paths, threshold, since, target)
    return run_forecast(request, horizon, change, products)


def scenarios(
    model: ModelSource,
    plan: ScenarioSource,
    data: TableSource | None = None,
    *,
    horizon: int | None = None,
    from_: FilePath | Result | None = None,
    particles: int | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    executor: Executor | None = None,
    scheduler: str | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> ScenariosResult:
    """Compare interventions, past or future, with the baseline by paired differences.

    `plan` is a TOML file or a dictionary with a table for each scenario: its `set` of new values,
    and any `start` and `end`. The paths reach `horizon` reporting intervals after `data`. The
    unknowns come from the result or directory `from_`, or else from `sample`. Without `data`, the
    model is simulated for `horizon` rows.

    `particles`, `set`, `seed`, `threads`, `executor`, `scheduler`, `out`, `force`, `report` and
    `progress` are described in `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, data, set, from_),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress, executor, scheduler),
        FilterArguments(particles=particles),
    )
    return run_scenarios(request, plan, horizon)
