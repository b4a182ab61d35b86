"""The evaluation of an array function on all the workers, a batch of rows on each."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from polyfilter.execution.context import RunContext

_MIN_TASK_NANOSECONDS, _TASKS_PER_WORKER = 1e7, 2


def map_row_batches[Outcome](
    function: Callable[..., Outcome],
    arrays: Sequence[NDArray[Any]],
    batch_size: int,
    run: RunContext,
    *,
    allow_processes: bool = False,
) -> list[Outcome]:
    """Return `function(*batch)` for each batch of `batch_size` rows of `arrays`, in order."""
    batches = [
        [array[start : start + batch_size] for array in arrays]
        for start in range(0, len(arrays[0]), batch_size)
    ]
    return run.map_tasks(partial(_call, function), batches, allow_processes=allow_processes)


def choose_batch_size(row_count: int, row_nanoseconds: float, run: RunContext) -> int:
    """Return a batch size that occupies every worker. No result may depend on it."""
    task_count = _TASKS_PER_WORKER * run.concurrency if run.concurrency > 1 else 1
    return max(-(-row_count // task_count), int(_MIN_TASK_NANOSECONDS / row_nanoseconds), 1)


def _call[Outcome](function: Callable[..., Outcome], arguments: list[NDArray[Any]]) -> Outcome:
    """Return `function(*arguments)`."""
    return function(*arguments)
