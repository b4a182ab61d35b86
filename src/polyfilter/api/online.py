"""A filter that receives rows incrementally."""

from __future__ import annotations

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from polyfilter.api import verbs
from polyfilter.api.result_loading import load_result
from polyfilter.api.results import FilterResult, Result
from polyfilter.api.sources import ModelSource, load_family
from polyfilter.errors import InputError
from polyfilter.io.files import FilePath
from polyfilter.io.tables import TableSource


class Online:
    """An incremental filter of `model`, bit-identical to `filter` on all the rows at once.

    Once the default filter has gone beyond its first particle count, the two may differ within
    their errors.

    `from_` is a result, or its directory, to continue. `options` are keywords of `filter`.
    """

    def __init__(
        self, model: ModelSource, *, from_: FilePath | Result | None = None, **options: Any
    ) -> None:
        self.model, self._options = load_family(model).definition, options
        self._latest = from_ if from_ is None or isinstance(from_, Result) else load_result(from_)
        # A model file may belong to the result of `fit`, which `save` must not replace.
        is_file = isinstance(model, str | PathLike)
        self._model_directories = {Path(str(model)).absolute().parent} if is_file else set()

    @property
    def result(self) -> FilterResult:
        """The result for all the rows so far."""
        if not isinstance(self._latest, FilterResult):
            raise InputError("This filter has had no rows yet. Call `update` first.")
        return self._latest

    def update(self, rows: Mapping[str, Any] | pd.Series[Any] | TableSource) -> FilterResult:
        """Filter `rows`, and return the new `result`. Rejected rows leave the filter unchanged.

        `rows` is a table, or one row as a mapping from column name to value, with its time.
        """
        if isinstance(rows, Mapping | pd.Series):
            rows = pd.DataFrame([dict(rows)])
        self._latest = verbs.filter(self.model, rows, from_=self._latest, **self._options)
        self._latest.lineage.source_directories.update(self._model_directories)
        return self._latest

    def save(self, folder: FilePath, *, force: bool = False) -> None:
        """Save `result` in the directory `folder`, as `Result.save` does, without a report.

        `Online(model, from_=folder)` and `filter --from` both continue it.
        """
        self.result.save(folder, force=force, report=False)
