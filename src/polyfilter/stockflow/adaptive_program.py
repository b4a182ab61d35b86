"""The program of a deterministic model whose equations an adaptive solver integrates."""

from functools import cached_property, lru_cache

from polyfilter.backends.cpu import adaptive_solver
from polyfilter.backends.cpu.kernel_abi import (
    ERROR_CHECK_NUMBER,
    ERROR_TIME,
    StockFlowBytecode,
    StockFlowKernelArguments,
)
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.errors import unwrap_keyboard_interrupt
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.stockflow.program import StockFlowProgram
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.tape import TapeLayout

# The cost of a typical interval, in evaluations of the equations.
_EVALUATIONS_PER_STEP = 60


class AdaptiveProgram(StockFlowProgram):
    """A `StockFlowProgram` for which the tape's step size is only an upper limit."""

    def __init__(
        self,
        equations: StockFlowEquations,
        varying: tuple[str, ...],
        deterministic: bool,
        tape_layout: TapeLayout,
    ) -> None:
        super().__init__(equations, varying, deterministic, tape_layout)
        tape_width = tape_layout.first_value_column + tape_layout.value_count
        stored_count = len(self.layout.stored_names)
        self._allocated.n_rows += adaptive_solver.count_extra_rows(stored_count, tape_width)
        self.step_cost_nanoseconds *= _EVALUATIONS_PER_STEP
        self.step_overhead_nanoseconds *= _EVALUATIONS_PER_STEP
        # The solver runs the interpreter's step, so fusing its loops would never be repaid.
        self._n_fusible = 0

    @cached_property
    @unwrap_keyboard_interrupt()
    def code(self) -> StockFlowBytecode:
        """The model's linked bytecode, with the solver's address in place of the interpreter's."""
        return super().code._replace(address=adaptive_solver.get_solver_address())


get_adaptive_program = lru_cache(maxsize=8)(AdaptiveProgram)
"""A memoised `AdaptiveProgram`."""


def find_convergence_error(
    program: StockFlowProgram, timeline: SeriesTimeline, arguments: StockFlowKernelArguments
) -> ModelDomainError | None:
    """Return an error if the solver exceeded its limit on steps in the run with `arguments`."""
    records = arguments.error_records
    for record in records[records[:, ERROR_CHECK_NUMBER] == adaptive_solver.NO_CONVERGENCE]:
        time = timeline.rows.mapping.convert_to_data_time(record[ERROR_TIME])
        return ModelDomainError(
            f"{program.equations.model.format_source_location('time')}: the adaptive solver took "
            f"over {adaptive_solver.MAX_ATTEMPT_COUNT:,} steps in one interval, and stopped at "
            f"{timeline.rows.describe_time(time)}. Look for a very large rate, or one that "
            "switches back and forth. To use fixed steps instead, give a step."
        )
    return None
