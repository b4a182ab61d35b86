"""Progress bars on standard error, shown only on a terminal and after a delay."""

import logging
import sys
import threading
import time
from typing import Self

lazy from rich import progress as rich_progress
lazy from rich.console import Console

from polyfilter.cli.terminal import escape_control_characters, print_diagnostic

_DISPLAY_DELAY_SECONDS = 0.3

COMPILATION_NOTICE = "Compiling kernels for this machine. Later runs load them from a cache..."


class ProgressBars(logging.Handler):
    """A progress callback with one bar per running task. It also reports the first compilation."""

    def __init__(self) -> None:
        super().__init__()
        self._compiler_logger = logging.getLogger("polyfilter.compiler")
        self._first_update_time: float | None = None
        self._display: rich_progress.Progress | None = None
        self._task_ids: dict[str, rich_progress.TaskID] = {}
        self._update_lock = threading.Lock()

    def __enter__(self) -> Self:
        self._compiler_logger.setLevel(logging.INFO)
        self._compiler_logger.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        self._compiler_logger.removeHandler(self)
        if self._display:
            self._display.stop()

    def emit(self, record: logging.LogRecord) -> None:
        """Print the compilation notice for the compiler's first `record`, and ignore the rest."""
        self._compiler_logger.removeHandler(self)
        print_diagnostic(COMPILATION_NOTICE)

    def __call__(self, task: str, done: float, total: float | None) -> None:
        """Set the bar of `task` to `done` out of `total`, and hide it once it is complete."""
        self._first_update_time = self._first_update_time or time.monotonic()
        elapsed_seconds = time.monotonic() - self._first_update_time
        if elapsed_seconds < _DISPLAY_DELAY_SECONDS or not sys.stderr.isatty():
            return
        with self._update_lock:
            display = self._display = self._display or _start_display()
            if task not in self._task_ids:
                self._task_ids[task] = display.add_task(escape_control_characters(task))
            display.update(self._task_ids[task], completed=done, total=total, visible=done != total)


def _start_display() -> rich_progress.Progress:
    """Start and return a transient Rich display that does not parse task names as markup."""
    display = rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        *rich_progress.Progress.get_default_columns()[1:],
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display
