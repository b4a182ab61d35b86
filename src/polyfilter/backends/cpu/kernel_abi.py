"""The interpreter's binary interface: its arguments, workspace layout and bytecode format."""

from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import BLOCK_SIZE
from polyfilter.compiler.lanes import LANE_COUNT

# Workspace rows exactly 4 kB apart would map to the same few cache sets.
ROW_STRIDE = BLOCK_SIZE + LANE_COUNT

# A block's first error: its check (from 1), time, value and particle, then the leading rows.
ERROR_CHECK_NUMBER, ERROR_TIME, ERROR_VALUE, ERROR_PARTICLE_INDEX, ERROR_FIRST_ROW = range(5)

# The first scalar registers of the workspace. A fused loop sets `REPLAY_REGISTER` if a check may
# have failed, and the block then runs again with the unoptimised step, which records the error.
REPLAY_REGISTER, TIME_REGISTER, STEP_REGISTER, MEASUREMENT_REGISTER, FIRST_VALUE_REGISTER = range(5)

# The per-step registers of this many steps of an interval are computed once for all blocks.
MAX_CACHED_STEP_COUNT = 128

# The fields of an instruction. `FIELD_IMMEDIATE` is a draw's stream index, a check's index, or the
# `BROADCAST_*` code of built-in arithmetic, which names the operand that is a register among rows.
(
    FIELD_OPCODE,
    FIELD_ADDRESS,
    FIELD_VARIES,
    FIELD_IMMEDIATE,
    FIELD_DESTINATION,
    FIELD_FIRST_ARGUMENT,
) = range(6)
MAX_ARGUMENT_COUNT = 4
OP_ADD, OP_SUBTRACT, OP_MULTIPLY, OP_DIVIDE, OP_CALL, OP_CHECK_DOMAIN, OP_LOOKUP = range(7)
OP_DRAW_NULLARY, OP_DRAW_UNARY, OP_DRAW_BINARY, OP_DRAW_TERNARY = range(7, 11)
BROADCAST_NONE, BROADCAST_LEFT, BROADCAST_RIGHT = range(3)

# Indices into `ModelIR.sections`. The log-likelihood's terms are followed by the observations.
(
    SECTION_CLEAR_TOTALS,
    SECTION_INITIALISE,
    SECTION_STEP,
    SECTION_REPORT_OBSERVED,
    SECTION_REPORT_UNOBSERVED,
    SECTION_FIRST_DENSITY,
) = range(6)


class OptimisedStep(NamedTuple):
    """The instructions that replace `SECTION_STEP`, unless `stop` is 0.

    Those from `start` are invariant over an interval. Those from `shared_start` to `particle_start`
    compute the step's values that all particles share, in the last `n_registers` registers.
    """

    start: int = 0
    shared_start: int = 0
    particle_start: int = 0
    stop: int = 0
    n_registers: int = 0


class StockFlowBytecode(NamedTuple):
    """A model's equations as data, for a flat workspace of `n_rows` rows and then the registers.

    A row has an entry for each particle of a block, and a register has one for all. Section `s` is
    the `instructions` from `sections[s, 0]` to `sections[s, 2]`, of which those before
    `sections[s, 1]` are invariant over an interval. `address` is the interpreter's.

    Of the leading rows, `n_stocks` persist between intervals, `n_observed` are read by
    observations, and `n_stored` precede those of the observation streams. `n_varying` per-particle
    parameters start at `first_varying_row`.

    `term_streams` has the stream of each term of the log-likelihood. A tape row has a column for
    each term, and then the values that fill the registers after the `n_parameters` parameters.
    `stored_lane_counts` limits how many particles of a block each leading row copies back.
    """

    address: int
    instructions: IntArray
    sections: IntArray
    n_rows: int
    n_stocks: int
    n_observed: int
    n_stored: int
    first_varying_row: int
    n_varying: int
    term_streams: IntArray
    n_parameters: int
    optimised_step: OptimisedStep = OptimisedStep()
    stored_lane_counts: IntArray = np.empty(0, np.int64)


class StockFlowKernelArguments(NamedTuple):
    """The `model` field of the filter's state, for one series.

    `values` fill the registers, and begin with the parameters. Curve `c` has the (x, y) points
    `knots[:, curve_offsets[c]:curve_offsets[c + 1]]`. The first `n_kept` rows of `particles` mirror
    those of the workspace, and per-particle parameters follow. The kernels write `error_records`
    (blocks, fields) and `survivor_counts` (blocks, terms), which counts the particles of nonzero
    weight. `workspaces` has a workspace for each thread. A model written in Python has no `code`.
    """

    values: FloatArray
    knots: FloatArray
    curve_offsets: IntArray
    n_kept: int
    error_records: FloatArray
    survivor_counts: IntArray
    workspaces: FloatArray
    code: StockFlowBytecode | None


def compute_workspace_size(n_rows: int, n_values: int, n_step_registers: int = 0) -> int:
    """Return the number of floats in a workspace, padded so that threads share no cache line."""
    size = n_rows * ROW_STRIDE + FIRST_VALUE_REGISTER + n_values
    size += n_step_registers * MAX_CACHED_STEP_COUNT
    return size + -size % LANE_COUNT
