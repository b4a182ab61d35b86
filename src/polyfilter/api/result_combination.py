"""The steps that the verbs on several results share: load them, combine them, and save."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path

from polyfilter.api.arguments import OutputArguments
from polyfilter.api.result_loading import load_result
from polyfilter.api.results import Result, validate_destination, write_to_directory
from polyfilter.errors import InputError
from polyfilter.io.files import FilePath
from polyfilter.storage.lineage import ResultLineage
from polyfilter.storage.output_directory import lock_output_directory
from polyfilter.storage.provenance import build_provenance

MAX_RESULT_COUNT = 100


def combine_results[Outcome: Result](
    result_class: type[Outcome],
    sources: Sequence[FilePath | Result],
    noun: str,
    settings: Mapping[str, object],
    output: OutputArguments,
    combine: Callable[[dict[str, Result]], Outcome],
) -> Outcome:
    """Return what `combine` makes of `sources` by name, and save it in any output directory.

    `noun` describes one source in messages, and `settings` are recorded as provenance.
    """
    directory = None if output.directory is None else Path(output.directory)
    with nullcontext() if directory is None else lock_output_directory(directory):
        results, lineage = _load_results(result_class.verb, sources, noun), ResultLineage()
        for source in results.values():
            lineage.source_directories.update(source.lineage.directories)
        if directory is not None:
            validate_destination(result_class, directory, lineage, output.force)
        provenance = build_provenance(None, None, None, {"results": ", ".join(results), **settings})
        result = replace(combine(results), provenance=provenance, lineage=lineage)
        if directory is not None:
            write_to_directory(result, directory, output.report)
    return result


def _load_results(verb: str, sources: Sequence[FilePath | Result], noun: str) -> dict[str, Result]:
    """Return the result of each of `sources`, by its directory or else by its number."""
    is_collection = isinstance(sources, Collection) and not isinstance(sources, str | Result)
    if not (is_collection or isinstance(sources, str | PathLike | Result)):
        raise InputError(f"{verb} needs a list of {noun}s; got {type(sources).__name__}.")
    count = len(sources) if is_collection else 1
    if not 2 <= count <= MAX_RESULT_COUNT:
        raise InputError(f"{verb} needs 2 to {MAX_RESULT_COUNT} {noun}s; got {count:,}.")
    results = {}
    for number, source in enumerate(sources, 1):
        if not isinstance(source, str | PathLike | Result):
            raise InputError(
                f"{verb}: item {number} has the type {type(source).__name__}. Give a result, or "
                "its directory."
            )
        name = f"model {number}" if isinstance(source, Result) else str(source)
        if name in results:
            raise InputError(f"{name} is given twice. Give each {noun} once.")
        results[name] = source if isinstance(source, Result) else load_result(source)
    return results
