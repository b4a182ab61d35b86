"""A stock-and-flow model's filter on a GPU, which starts from and ends in the CPU's state."""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu import interpreter
from polyfilter.backends.cpu.kernel_abi import StockFlowBytecode
from polyfilter.backends.cuda.model_kernels import (
    ModelKernels,
    ParticleRows,
    generate_model_kernels,
)
from polyfilter.backends.cuda.requests import (
    BatchSpec,
    FilterRequest,
    FilterResponse,
    HostPopulation,
    WalkLayout,
)
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.errors import InputError
from polyfilter.execution.request_batching import RequestBatcher
from polyfilter.filters.device_box import LikelihoodTask, create_device_box
from polyfilter.filters.summaries import N_STATISTICS
from polyfilter.random.streams import split
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.stockflow.program import StockFlowProgram
from polyfilter.timeline.tape import TapeLayout

type FilterQueue = RequestBatcher[BatchSpec, FilterRequest, FilterResponse]

MAX_INSTRUCTION_COUNT = 5_000
"""Of all sections together. The time to compile a kernel grows faster than its length."""


class CudaProgram(StockFlowProgram):
    """A program whose boxes are `DeviceBox` placeholders, and whose filters run on `queue`.

    It implements `DeviceFilters`. Raises `InputError` if the model is too large to compile.
    """

    def __init__(
        self,
        queue: FilterQueue,
        equations: StockFlowEquations,
        varying: Sequence[str],
        deterministic: bool,
        tape_layout: TapeLayout,
    ) -> None:
        super().__init__(equations, varying, deterministic, tape_layout)
        instruction_count = sum(len(section.instructions) for section in self.ir.sections)
        if instruction_count > MAX_INSTRUCTION_COUNT:
            raise InputError(
                f"--device cuda: {equations.model.source} must have at most "
                f"{MAX_INSTRUCTION_COUNT:,} operations; got {instruction_count:,}. "
                "Use --device cpu."
            )
        self._queue, self.get_kernels = queue, cache(self._generate_kernels)
        for name in "propagate", "weigh", "observe", "preview":
            setattr(self, name, create_device_box(getattr(self, name), self))

    def estimate_log_likelihoods(
        self,
        tasks: Sequence[LikelihoodTask],
        particle_count: int,
        report_progress: Callable[[int], None] | None,
    ) -> FloatArray:
        """Return the log-likelihood of each of `tasks`, which is NaN after a domain error."""
        kept_count = len(self.layout.likelihood_names)
        spec = BatchSpec(self.get_kernels(kept_count), particle_count, kept_count, kept_count)
        requests = [
            FilterRequest(tape, *curves, parameters, key, report_progress=report_progress)
            for tape, curves, parameters, key in tasks
            if len(tape)
        ]
        responses = iter(self._queue.run_requests(spec, requests))
        return np.array(
            [next(responses).log_likelihood if len(task.tape) else 0.0 for task in tasks]
        )

    def run_pass(
        self,
        state: poly.State,
        report_progress: Callable[[int], None] | None,
        *,
        simulates: bool,
        previews: bool,
        summarises_as_draws: bool,
    ) -> poly.State:
        """Return the state in which the CPU's filter would end from `state`, to within rounding."""
        if state["cursor"] == len(state["tape"]) or not state["log_likelihood"] > -math.inf:
            return state
        model, journal, walk = state["model"], state["journal"], state.get("walk")
        first_row, trackers = state["cursor"], state.get("error_tracker", ())
        variable_count, particle_count = state["particles"].shape
        summarised_count = journal.summaries.shape[1] // (2 * N_STATISTICS)
        spec = BatchSpec(
            self.get_kernels(model.n_kept),
            particle_count,
            variable_count,
            model.n_kept,
            simulates,
            previews and summarised_count > 0,
            summarised_count,
            summarises_as_draws,
            len(trackers) > 0,
        )
        request = FilterRequest(
            state["tape"][first_row:] if first_row else state["tape"],
            model.knots,
            model.curve_offsets,
            model.values[: self.ir.n_parameters],
            state["key"],
            state["log_likelihood"],
            state["ess"],
            HostPopulation(state["particles"], state["log_weights"], state["weights"]),
            error_tracker=trackers[0] if len(trackers) else None,
            history=state["history"] if len(state["history"].weights) else None,
            report_progress=report_progress and (lambda count: report_progress(first_row + count)),
        )
        if walk:
            walk_rows = tuple(walk.unconstrained_rows), tuple(walk.constrained_rows)
            # A prior has at most two arguments, so a few knots identify its table.
            spec = spec._replace(walk=WalkLayout(*walk_rows, walk.tables[:, ::512].tobytes()))
            request = request._replace(walk=walk)
        (response,) = self._queue.run_requests(spec, [request])
        row_count = response.row_count
        rows = slice(first_row, first_row + row_count)
        journal.increments[rows], journal.ess[rows] = response.journal[:row_count].T
        if summarised_count:
            journal.summaries[rows] = response.summaries[:row_count]
        state = state | {"log_likelihood": response.log_likelihood, "ess": response.ess}
        state |= {"key": response.key, "step": rows.stop, "cursor": rows.stop}
        if not response.log_likelihood > -math.inf and not walk:
            _diagnose_collapse(state, simulates)
        return state

    def _generate_kernels(self, kept_count: int) -> ModelKernels:
        """Return the model's kernels for particles that keep `kept_count` rows of the layout."""
        layout = self.layout
        rows = ParticleRows(
            kept_count,
            layout.state_row_count,
            len(layout.likelihood_names),
            len(layout.stored_names),
            layout.first_varying_row,
            len(self.varying_parameters),
        )
        return generate_model_kernels(self.executed_ir, rows)

    def _select_code(self, *_: object) -> tuple[StockFlowBytecode, FloatArray]:
        """Return the unoptimised bytecode, which only ever replays one row."""
        return self.code, self.initial_register_values


def _diagnose_collapse(state: poly.State, simulates: bool) -> None:
    """Replay on the CPU the row at which a filter collapsed, to record the cause in `state`."""
    log_weights, model = state["log_weights"], state["model"]
    log_weights[:] = 0.0
    arguments = state["particles"], log_weights, model, state["tape"][state["step"] - 1]
    key = interpreter.propagate(split(state["key"], 0), *arguments)
    (interpreter.observe if simulates else interpreter.weigh)(key, *arguments)
    if math.isnan(state["log_likelihood"]) and not model.error_records.any():
        raise ModelDomainError(
            "--device cuda: a value of the model left its domain, in a draw that the CPU does not "
            "reproduce. Run with --device cpu or another seed to locate it."
        )


get_cached_cuda_program = lru_cache(maxsize=8)(CudaProgram)
"""A memoised `CudaProgram`, which keeps its generated kernels."""
