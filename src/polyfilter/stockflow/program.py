"""A stock-and-flow model's boxes, and the CPU bytecode that they execute."""

import math
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.backends.cpu import interpreter
from polyfilter.backends.cpu.allocation import AllocatedProgram
from polyfilter.backends.cpu.kernel_abi import (
    ERROR_FIRST_ROW,
    StockFlowBytecode,
    StockFlowKernelArguments,
    compute_workspace_size,
)
from polyfilter.backends.cpu.linking import link_sections
from polyfilter.backends.cpu.optimised_step import (
    add_optimised_step,
    count_fusible_instructions,
    estimate_repaid_fraction,
    list_exponent_parameters,
)
from polyfilter.codegen.expansion import expand_normal_draws
from polyfilter.codegen.ir import ModelIR, Parameter, Variable
from polyfilter.codegen.reassociation import collect_increments
from polyfilter.codegen.redundant_variables import RedundantVariables
from polyfilter.compiler import BLOCK_SIZE
from polyfilter.continuous.system import SplitProgram
from polyfilter.errors import unwrap_keyboard_interrupt
from polyfilter.filters import aligned_arrays, box
from polyfilter.filters.fields import EMPTY_ROW_PLAN, SHARED_SOURCE, RowPlan
from polyfilter.filters.partition import ParticlePartition
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.stockflow.model_compiler import lower_model
from polyfilter.stockflow.partitions import partition_model, split_model
from polyfilter.stockflow.section_compiler import CompilationContext
from polyfilter.stockflow.workspace_layout import WorkspaceLayout
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.tape import TapeLayout, build_default_layout

_CORE_COUNT = os.cpu_count() or 1

type _StepVariant = tuple[frozenset[Variable], tuple[Parameter, ...]]
"""The variables that a run needs from the step, and the exponents that equal 1."""


class StockFlowProgram:
    """One model lowered to its `ir`, with `varying_parameters` read from rows of the particles.

    `propagate` advances the particles over a row's interval. `weigh` adds the log-densities of the
    row's observations to the weights, `observe` draws the observations, and `preview` draws them
    without advancing the key or recording errors. `step_cost_nanoseconds` is the approximate time
    for one step of one particle. `executed_ir` differs from `ir` only in rounding, and is faster.
    An `ir` that is given is a rewritten form of the model's, with the same checks.
    """

    propagate = box(interpreter.propagate, "key")
    weigh = box(interpreter.weigh, "key")
    observe = box(interpreter.observe, "key")
    preview = box(interpreter.preview)

    def __init__(
        self,
        equations: StockFlowEquations,
        varying: Sequence[str] = (),
        deterministic: bool = False,
        tape_layout: TapeLayout | None = None,
        ir: ModelIR | None = None,
    ) -> None:
        self.tape_layout = tape_layout or build_default_layout(len(equations.observations))
        self.equations, self.varying_parameters = equations, tuple(varying)
        self.layout = WorkspaceLayout(equations, varying, self.tape_layout.accumulating_streams)
        context = CompilationContext(equations, self.layout, deterministic, self.tape_layout)
        lowered, self.checks = lower_model(context), context.checks
        self.ir = ir or lowered
        self.executed_ir = self.ir
        # Without noise, a user can compare every digit with another tool's.
        if equations.is_stochastic and not deterministic:
            step = collect_increments(expand_normal_draws(self.ir.step))
            self.executed_ir = replace(self.ir, step=step)
        self._allocated = AllocatedProgram(self.executed_ir)
        self.initial_register_values = np.array(self._allocated.initial_register_values)
        self.step_cost_nanoseconds = self._allocated.estimate_step_nanoseconds()
        self.step_overhead_nanoseconds = self._allocated.estimate_dispatch_nanoseconds()
        self._n_fusible = count_fusible_instructions(self._allocated)
        self._exponents = list_exponent_parameters(self.executed_ir.step)
        self._repaid_fractions: dict[_StepVariant, float] = defaultdict(float)
        self._optimised_code: dict[_StepVariant, tuple[StockFlowBytecode, FloatArray]] = {}
        self._partitions: dict[tuple[bytes, bool], ParticlePartition | None] = {}
        self._split_programs: dict[tuple[bytes, bool], SplitProgram | None] = {}

    def find_partition(self, parameters: FloatArray, by_stratum: bool) -> ParticlePartition | None:
        """Return the cached blocks of the model, which depend on the `parameters` that are 0."""
        is_zero = parameters == 0
        key = is_zero.tobytes(), by_stratum
        if key not in self._partitions:
            zero_indices = set(np.flatnonzero(is_zero).tolist())
            self._partitions[key] = partition_model(self.ir, zero_indices, by_stratum)
        return self._partitions[key]

    def split_parameters(self, parameters: FloatArray, by_stratum: bool) -> SplitProgram | None:
        """Return the cached program in which each block has copies of the varying parameters."""
        is_zero, layout = parameters == 0, self.layout
        key = is_zero.tobytes(), by_stratum
        if key not in self._split_programs:
            partition, result = self.find_partition(parameters, by_stratum), None
            zero_indices = set(np.flatnonzero(is_zero).tolist())
            rows = len(layout.likelihood_names), layout.first_varying_row
            if partition and (split := split_model(self.ir, partition, zero_indices, *rows)):
                ir, partition, indices = split
                names = [self.varying_parameters[index] for index in indices]
                program = StockFlowProgram(self.equations, names, False, self.tape_layout, ir)
                result = SplitProgram(program, partition, indices)
            self._split_programs[key] = result
        return self._split_programs[key]

    def plan_rows(self, parameters: FloatArray) -> RowPlan:
        """Return the rows whose summaries follow from another's, or from one particle."""
        sources = np.arange(len(self.layout.stored_names))
        scales = np.ones(len(sources))
        sources[[variable.index for variable in self._redundant_variables.shared]] = SHARED_SOURCE
        for total, (source, ratio) in self._redundant_variables.find_multiples(parameters).items():
            sources[total.index], scales[total.index] = source.index, ratio
        return RowPlan(sources, scales)

    @cached_property
    def _redundant_variables(self) -> RedundantVariables:
        """The analysis behind `plan_rows`, which holds for all values of the parameters."""
        return RedundantVariables(self.executed_ir, len(self.layout.likelihood_names))

    def build_kernel_arguments(
        self,
        parameters: FloatArray,
        timeline: SeriesTimeline,
        n_kept: int,
        n_particles: int,
        row_plan: RowPlan = EMPTY_ROW_PLAN,
    ) -> StockFlowKernelArguments:
        """Return the parameters, input curves, buffers and bytecode for filtering one series.

        `parameters` (parameters,) are shared by `n_particles` particles of `n_kept` rows each.
        The rows that `row_plan` does not need are left out.
        """
        is_shared = row_plan.sources == SHARED_SOURCE
        is_complete = row_plan.sources == np.arange(len(is_shared))
        unused_rows = np.flatnonzero(~is_complete & ~is_shared).tolist()
        live_rows = frozenset(range(n_kept)).difference(unused_rows)
        code, register_values = self._select_code(
            parameters, live_rows, timeline.step_count, n_particles
        )
        if len(is_shared):
            code = code._replace(stored_lane_counts=np.where(is_complete, BLOCK_SIZE, is_shared))
        values = np.concatenate([parameters, register_values])
        n_blocks = -(-n_particles // BLOCK_SIZE)
        errors = np.zeros((n_blocks, ERROR_FIRST_ROW + len(self.layout.likelihood_names)))
        survivor_counts = np.zeros((n_blocks, len(self.tape_layout.terms)), np.int64)
        size = compute_workspace_size(code.n_rows, len(values), code.optimised_step.n_registers)
        shape = min(n_blocks, _CORE_COUNT), size
        workspaces = aligned_arrays.allocate_floats(math.prod(shape)).reshape(shape)
        return StockFlowKernelArguments(
            values, *timeline.curves, n_kept, errors, survivor_counts, workspaces, code
        )

    def _select_code(
        self, parameters: FloatArray, live_rows: frozenset[int], n_steps: int, n_particles: int
    ) -> tuple[StockFlowBytecode, FloatArray]:
        """Return the bytecode for a run, and its initial register values.

        The step is optimised once this run and the earlier ones together would repay compilation.
        Results do not depend on the choice.
        """
        live_variables = frozenset(item for item in self.ir.step.stores if item.index in live_rows)
        unit_exponents = tuple(item for item in self._exponents if parameters[item.index] == 1.0)
        variant = live_variables, unit_exponents
        if variant not in self._optimised_code:
            self._repaid_fractions[variant] += estimate_repaid_fraction(
                self._n_fusible, n_steps, n_particles
            )
            if self._repaid_fractions[variant] < 1.0:
                return self.code, self.initial_register_values
            with unwrap_keyboard_interrupt():
                code, register_values = add_optimised_step(
                    self.code, self.executed_ir, live_variables, unit_exponents
                )
            self._optimised_code[variant] = code, np.array(register_values)
        return self._optimised_code[variant]

    @cached_property
    @unwrap_keyboard_interrupt()
    def code(self) -> StockFlowBytecode:
        """The model's linked bytecode. The first access compiles any uncached operations."""
        layout = self.layout
        return StockFlowBytecode(
            interpreter.get_interpreter_address(),
            *link_sections(self._allocated),
            self._allocated.n_rows,
            n_stocks=layout.state_row_count,
            n_observed=len(layout.likelihood_names),
            n_stored=len(layout.stored_names),
            first_varying_row=layout.first_varying_row,
            n_varying=len(self.varying_parameters),
            term_streams=np.array(self.ir.term_streams, np.int64),
            n_parameters=self.ir.n_parameters,
        )


get_cached_program = lru_cache(maxsize=8)(StockFlowProgram)
"""A memoised `StockFlowProgram`, since lowering a model can take longer than running it."""
