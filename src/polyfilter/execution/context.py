"""The execution context of a verb: its seed, workers, checkpoint and progress callback."""

import heapq
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import Any

from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.execution.jobs import Job, JobStore, Migration, run_time_slice
from polyfilter.execution.workers import TaskQueue, WorkerPool
from polyfilter.random.streams import derive

type ProgressCallback = Callable[[str, float, float | None], None]
"""Receives a task's label, how much of it is done, and its total if that is known."""

# A job's first slices are short, to learn early whether threads suit it.
_FIRST_SLICE_SECONDS, _LOCAL_SLICE_SECONDS, _REMOTE_SLICE_SECONDS = 0.1, 0.5, 1.0
_MAX_BATCH_COUNT = 64


class RunContext:
    """Derives random keys, reports progress, and runs tasks and checkpointed jobs.

    Only the thread that called the verb may use `map_tasks`, `run_jobs` and `run_once`.
    """

    def __init__(
        self,
        seed: int,
        thread_count: int,
        progress: ProgressCallback | None = None,
        executor: Executor | None = None,
        store: JobStore | None = None,
    ) -> None:
        self.seed, self.thread_count, self._progress = seed, thread_count, progress
        self._workers, self._store = WorkerPool(thread_count, executor), store
        self._identifier_counts: Counter[str] = Counter()

    def __reduce__(self) -> tuple[type[RunContext], tuple[int, int]]:
        """In another process, a context has the same keys and reports no progress."""
        return RunContext, (self.seed, 1)

    @property
    def concurrency(self) -> int:
        """The number of tasks to run at once: the thread count, or a constant with an executor."""
        return _MAX_BATCH_COUNT if self._workers.executor else self.thread_count

    def copy_with_seed(self, seed: int) -> RunContext:
        """Return a context with the same workers and checkpoint, whose keys follow from `seed`."""
        context = RunContext(seed, self.thread_count)
        vars(context).update(vars(self), seed=seed)
        return context

    def copy_without_checkpoint(self) -> RunContext:
        """Return a context for the work within one step of a job, which is not saved apart."""
        context = self.copy_with_seed(self.seed)
        context._store = None
        return context

    def derive_key(self, *purpose: str | int) -> int:
        """Return the random key for `purpose`, whose items are RNG inputs and must not change."""
        return derive(self.seed, *purpose)

    def make_reporter(self, label: str, total: float | None) -> Callable[[float], None]:
        """Return a progress callback. It also raises KeyboardInterrupt on worker threads."""
        return partial(self._report_progress, label, total)

    def make_filter_execution(
        self, label: str, step_count: int, concurrent_count: int = 1
    ) -> FilterExecutionOptions:
        """Return the thread count and progress callback for one of `concurrent_count` filters."""
        thread_count = max(self.thread_count // concurrent_count, 1)
        return FilterExecutionOptions(thread_count, self.make_reporter(label, step_count))

    def map_tasks[Item, Outcome](
        self,
        function: Callable[[Item], Outcome],
        items: Iterable[Item],
        *,
        allow_processes: bool = False,
    ) -> list[Outcome]:
        """Apply `function` to `items` on all the workers, in order. Nothing is checkpointed.

        With `allow_processes`, later calls use local processes if threads block each other.
        """
        tasks = list(items)
        # A batch is dispatched once, and the data that its tasks share is pickled only once.
        size = 1 + len(tasks) // max(_MAX_BATCH_COUNT, 8 * self.thread_count)
        queue: TaskQueue = [
            (0.0, start, partial(_map_batch, function, tasks[start : start + size]))
            for start in range(0, len(tasks), size)
        ]
        batches = dict(
            self._workers.run_tasks(queue, inline=len(tasks) == 1, allow_processes=allow_processes)
        )
        if allow_processes and min(self.thread_count, len(batches)) > 1:
            self._workers.record_blocked_time(sum(seconds for _, seconds in batches.values()), 0.0)
        return [outcome for start in sorted(batches) for outcome in batches[start][0]]

    def run_jobs(self, jobs: Sequence[Job], *, inline: bool = False) -> list[Any]:
        """Return the outcomes of independent `jobs`, each resumed from the checkpoint.

        They run on all the workers, or on the calling thread if `inline`.
        """
        jobs, outcomes = list(jobs), [None] * len(jobs)
        entry_names = [self._allocate_entry_name(job.identifier) for job in jobs]
        max_seconds = _REMOTE_SLICE_SECONDS if self._workers.executor else _LOCAL_SLICE_SECONDS
        if self._store:
            max_seconds = min(max_seconds, self._store.interval_seconds)
        queue: TaskQueue = []
        slice_counts: Counter[int] = Counter()

        def schedule_next_slice(index: int, is_finished: bool, value: Any) -> None:
            """Record the outcome `value` of job `index`, or queue a slice from that state."""
            if is_finished:
                outcomes[index] = value
                return
            job = jobs[index] = jobs[index]._replace(state=value)
            seconds = min(_FIRST_SLICE_SECONDS * (1 + slice_counts[index]), max_seconds)
            reporter = self.make_reporter(job.label or job.identifier, job.total)
            task: Callable[[], Any] = partial(run_time_slice, job, reporter, seconds)
            # The job that is furthest behind goes first, so that all end together.
            heapq.heappush(queue, (job.count_completed(value) / (job.total or 1), index, task))

        for index, job in enumerate(jobs):
            stored = self._store and self._store.load_entry(entry_names[index], job.migrations)
            schedule_next_slice(index, *(stored or (False, job.state)))
        is_parallel = not inline and min(self.thread_count, len(queue)) > 1
        with closing(self._workers.run_tasks(queue, inline=inline, allow_processes=True)) as slices:
            for index, (is_finished, value, blocked_seconds, interrupt) in slices:
                job = jobs[index]
                if self._store:
                    self._store.store_entry(entry_names[index], is_finished, value, job.migrations)
                if interrupt:
                    raise interrupt
                before = job.count_completed(job.state)
                completed = job.total or before if is_finished else job.count_completed(value)
                self._report_progress(job.label or job.identifier, job.total, completed)
                if is_parallel:
                    remaining = ((job.total or completed) - completed) / max(completed - before, 1)
                    # A first slice may have waited for the compiler, which happens only once.
                    expected = blocked_seconds * remaining * len(jobs) * bool(slice_counts[index])
                    self._workers.record_blocked_time(blocked_seconds, expected)
                slice_counts[index] += 1
                schedule_next_slice(index, is_finished, value)
        return outcomes

    def run_once[Outcome](
        self, identifier: str, compute: Callable[[], Outcome], migrations: Sequence[Migration] = ()
    ) -> Outcome:
        """Return `compute()`, or its checkpointed outcome. It must have no side effects."""
        name = self._allocate_entry_name(identifier)
        stored = self._store and self._store.load_entry(name, migrations)
        outcome: Outcome = stored[1] if stored else compute()
        if self._store and not stored:
            self._store.store_entry(name, True, outcome, migrations)
        return outcome

    def has_saved_job(self, identifier: str, migrations: Sequence[Migration] = ()) -> bool:
        """Return whether the checkpoint has an entry for a job with `identifier`."""
        return bool(self._store and self._store.load_entry(f"{identifier} #1", migrations))

    def _allocate_entry_name(self, identifier: str) -> str:
        """Return the checkpoint key of the next job with `identifier`, which may recur in a run."""
        self._identifier_counts[identifier] += 1
        return f"{identifier} #{self._identifier_counts[identifier]}"

    def _report_progress(self, label: str, total: float | None, completed: float) -> None:
        """Call the progress callback, or raise KeyboardInterrupt if the run was cancelled."""
        if self._workers.cancelled.is_set():
            raise KeyboardInterrupt
        if self._progress:
            self._progress(label, completed, total)


def _map_batch[Item, Outcome](
    function: Callable[[Item], Outcome], items: list[Item]
) -> tuple[list[Outcome], float]:
    """Return `function(item)` for each of `items`, and the seconds that this thread was blocked."""
    start_time, start_cpu_time = time.perf_counter(), time.thread_time()
    outcomes = [function(item) for item in items]
    return outcomes, time.perf_counter() - start_time - (time.thread_time() - start_cpu_time)
