"""A pass whose history is too large to keep, and is recomputed in segments from snapshots.

The key is part of a filter's state, so a segment gives the same bits when it runs again. The
history is then a ring buffer of one segment.
"""

import math
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import NamedTuple

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.filters.fields import History

MAX_HISTORY_BYTES = 5e8
# The other fields are constant, or are written before they are read.
_SNAPSHOT_FIELDS = ("particles", "log_weights", "weights", "ancestors", "blocks")


class StepRecord(NamedTuple):
    """The entry of a `History` for one `step`."""

    step: int
    particles: FloatArray
    weights: FloatArray
    ancestors: IntArray


def choose_segment_length(step_count: int, step_bytes: float) -> int:
    """Return the steps of history to keep: all that fit, and at least their square root."""
    return min(step_count, max(int(MAX_HISTORY_BYTES / step_bytes), math.isqrt(step_count)))


def iterate_backwards(history: History, start: int, stop: int) -> Iterator[StepRecord]:
    """Yield the records of the steps from `stop - 1` down to `start`, as views of `history`."""
    for step in reversed(range(start, stop)):
        yield StepRecord(step, *(table[step % len(table)] for table in history))


def run_in_segments(
    run: Callable[[poly.State], poly.State], state: poly.State
) -> tuple[poly.State, Iterator[StepRecord]]:
    """Run a filter from `state`, and return its final state and its records in reverse order.

    `run` runs the filter to the end of the tape. Each record is valid until the next is read.
    """
    tape, length, snapshots = state["tape"], len(state["history"].weights), []
    for start in range(0, len(tape), length):
        state = state | {"tape": tape[: start + length]}
        copies = {name: deepcopy(state[name]) for name in _SNAPSHOT_FIELDS if name in state}
        snapshots.append(state | copies)
        state = run(state)

    def replay_segments() -> Iterator[StepRecord]:
        """Yield the last segment from the history, and then run each earlier one again."""
        yield from iterate_backwards(state["history"], snapshots.pop()["step"], len(tape))
        journal = deepcopy(state["journal"]._replace(summaries=state["journal"].summaries[:0, :0]))
        spare = state["spare"].copy()
        while snapshots:
            snapshot = snapshots.pop() | {"journal": journal, "spare": spare}
            if "error_tracker" in snapshot:
                snapshot["error_tracker"] = snapshot["error_tracker"][:0]
            run(snapshot)
            yield from iterate_backwards(state["history"], snapshot["step"], len(snapshot["tape"]))

    return state | {"tape": tape}, replay_segments()
