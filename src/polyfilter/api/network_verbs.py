"""The verbs that analyse a gene network. `polyfilter.api.verbs` describes their shared options."""

from __future__ import annotations

# The command line reads these signatures, and `--help` must not wait for pandas and Numba.
lazy from polyfilter.api import network_analysis
lazy from polyfilter.api.arguments import (
    AssignmentArguments,
    InputArguments,
    OutputArguments,
    RunArguments,
    VerbRequest,
)
lazy from polyfilter.api.results import AttractorsResult, DesignResult, Result, ScreenResult
lazy from polyfilter.api.sources import ModelSource
lazy from polyfilter.execution.context import ProgressCallback
lazy from polyfilter.io.files import FilePath
lazy from polyfilter.io.tables import TableSource


def attractors(
    model: ModelSource,
    *,
    update: str = "synchronous",
    from_: FilePath | Result | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> AttractorsResult:
    """Find the attractors of a gene network without noise, and their basins.

    `update` is "synchronous" or "asynchronous". With `from_`, a result or its directory, they are
    averaged over the posterior of the unknown edges.

    `set`, `seed`, `threads`, `out`, `force`, `report` and `progress` are described in
    `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, None, set, from_),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress),
    )
    return network_analysis.run_attractors(request, update)


def screen(
    model: ModelSource,
    *,
    phenotype: AssignmentArguments | None = None,
    max_clamps: int = 2,
    update: str = "synchronous",
    from_: FilePath | Result | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> ScreenResult:
    """Rank clamps of genes by the probability of reaching a phenotype.

    `phenotype` has the value, 0 or 1, that each of its genes must keep in the attractor. Every set
    of up to `max_clamps` other genes is tried. `update` and `from_` are as in `attractors`.

    `set`, `seed`, `threads`, `out`, `force`, `report` and `progress` are described in
    `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, None, set, from_),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress),
    )
    return network_analysis.run_screen(request, phenotype, max_clamps, update)


def design(
    model: ModelSource,
    data: TableSource,
    *,
    max_clamps: int = 1,
    steps: int | None = None,
    from_: FilePath | Result | None = None,
    set: AssignmentArguments | None = None,
    seed: int | None = None,
    threads: int | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
    progress: ProgressCallback | None = None,
) -> DesignResult:
    """Rank the next experiments by their expected information about the undecided edges.

    An experiment is a new series of `steps` rows, with up to `max_clamps` genes clamped. The
    posterior given `data` is sampled, unless the result or directory `from_` has it.

    `set`, `seed`, `threads`, `out`, `force`, `report` and `progress` are described in
    `polyfilter.api.verbs`.
    """
    request = VerbRequest(
        InputArguments(model, data, set, from_),
        OutputArguments(out, force, report),
        RunArguments(seed, threads, progress),
    )
    return network_analysis.run_design(request, max_clamps, steps)
