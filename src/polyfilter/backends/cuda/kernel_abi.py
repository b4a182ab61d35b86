"""The argument of every kernel, and the interface of a device that runs kernels."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

type FloatPointer = Any
"""A device address: an `int` on the host, which a kernel indexes as a flat float64 array."""
type IntPointer = Any
"""Like `FloatPointer`, for int64."""

TREE_RADIX_BITS = 4
TREE_RADIX = 1 << TREE_RADIX_BITS
"""The number of children of a node in a filter's weight tree, whose leaves are its particles."""


class FilterBatch(NamedTuple):
    """The device arrays of filters that advance together, one row of their tapes at a time.

    The comments give each array's shape, where F counts the filters and N the particles of one.
    """

    filter_count: int
    particle_count: int
    row: int = 0
    level: int = 0  # Of the weight tree, in a launch that sums one level.

    # The inputs. Filters may share a tape and its curves.
    tapes: FloatPointer = 0  # (rows of all tapes, tape_width)
    tape_width: int = 0
    tape_starts: IntPointer = 0  # (F,)
    knots: FloatPointer = 0  # (2, knot_count)
    knot_count: int = 0
    curve_offsets: IntPointer = 0  # (F, curve_count + 1)
    curve_count: int = 0
    parameters: FloatPointer = 0  # (F, parameters)

    # The state of each filter.
    stop_rows: IntPointer = 0  # (F,) The tape's length, or the row after a collapse.
    keys: IntPointer = 0  # (F,) The key at the start of the current row.
    log_likelihoods: FloatPointer = 0  # (F,)
    ess: FloatPointer = 0  # (F,)
    has_shared_errors: IntPointer = 0  # (F,) Whether a value shared by all particles is invalid.
    journals: FloatPointer = 0  # (F, max_row_count, 2) The increment and the ESS of each row.
    max_row_count: int = 0
    error_trackers: FloatPointer = 0  # (F, tracker_width)
    tracker_width: int = 0
    shared_values: FloatPointer = 0  # (F, max_step_count, values) Those of the current row.
    max_step_count: int = 0

    # The particles.
    particles: FloatPointer = 0  # (F, variable_count, N)
    spare: FloatPointer = 0  # Like `particles`.
    variable_count: int = 0
    ancestors: IntPointer = 0  # (F, N)
    weights: FloatPointer = 0  # (F, N) Only computed for summaries and downloads.
    carried_variables: IntPointer = 0  # (carried_count,) Those that are only resampled.
    carried_count: int = 0

    # The weight tree: the particles, then each level above them. The root is last.
    log_weights: FloatPointer = 0  # (F, node_count)
    inverse_ess: FloatPointer = 0  # (F, node_count) Unused for particles.
    cumulative_weights: FloatPointer = 0  # (F, node_count) Among siblings, and unnormalised.
    node_count: int = 0
    level_count: int = 0  # Above the particles.
    uniform_log_weight_bits: int = 0  # Those of the float64 -log(N).

    # The random walk of IF2, over D parameters.
    walk_variables: IntPointer = 0  # (2, D) The unconstrained rows, then the constrained ones.
    walk_roots: FloatPointer = 0  # (F, 2, D, D) For a restart, then for other rows.
    walk_limits: FloatPointer = 0  # (D,)
    walk_tables: FloatPointer = 0  # (D, knots) Each parameter's constraining transform.

    # The summaries of the leading S variables.
    summaries: FloatPointer = 0  # (F, max_row_count, 2, S, statistics)
    summarised_count: int = 0
    is_filtered: int = 0  # Whether the current summary follows the row's measurements.
    lane_count: int = 0  # The threads that share one variable of one filter.
    partial_moments: FloatPointer = 0  # (F, S, fields, lane_count)
    quantile_searches: IntPointer = 0  # (F, S, fields)
    histograms: IntPointer = 0  # (F, S, quantiles, 2^bin_bits)
    bin_bits: int = 0


type Kernel = Callable[[int, int, FilterBatch], None]


class Device(Protocol):
    """A processor with its own memory. Operations run in order, and launches are asynchronous."""

    name: str

    def measure_available_bytes(self) -> int:
        """Return the most memory that `reserve_memory` can provide."""

    def reserve_memory(self, byte_count: int) -> int:
        """Return the address of `byte_count` uninitialised bytes, which replace earlier ones."""

    def clear_memory(self, address: int, byte_count: int) -> None:
        """Set `byte_count` bytes from `address` to zero."""

    def upload_array(self, address: int, array: np.ndarray[Any, Any]) -> None:
        """Copy the contiguous `array` to `address`."""

    def download_array(self, address: int, array: np.ndarray[Any, Any]) -> None:
        """Fill the contiguous `array` from `address`, once earlier launches have finished."""

    def launch_kernel(self, kernel: Kernel, batch: FilterBatch, item_count: int) -> None:
        """Run `kernel` for each filter of `batch` and each of `item_count` items."""
