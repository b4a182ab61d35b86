"""The verb `compare`. `polyfilter.api.verbs` describes its shared options."""

from __future__ import annotations

lazy from collections.abc import Sequence

# The command line reads this signature, and `--help` must not wait for pandas and Numba.
lazy from polyfilter.api.arguments import OutputArguments, RunArguments
lazy from polyfilter.api.model_comparison import run_compare
lazy from polyfilter.api.results import CompareResult, Result
lazy from polyfilter.io.files import FilePath


def compare(
    results: Sequence[FilePath | Result],
    *,
    seed: int | None = None,
    threads: int | None = None,
    out: FilePath | None = None,
    force: bool = False,
    report: bool = True,
) -> CompareResult:
    """Rank models of the same data by evidence, information criteria and predictive scores.

    `results` are those of `filter`, `fit` and `sample`, or else of `backtest`, or their
    directories. `seed`, `threads`, `out`, `force` and `report` are described in
    `polyfilter.api.verbs`; nothing here is random.
    """
    return run_compare(results, RunArguments(seed, threads), OutputArguments(out, force, report))
