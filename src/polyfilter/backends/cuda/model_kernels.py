"""The Python source of a model's kernels, generated from its IR.

A thread keeps one particle in registers for a whole row of the tape. The values of a time step
that all particles share are computed once for each filter, by a kernel that runs first.
Random keys are derived as in the CPU's interpreter, so both back ends make the same draws.
"""

import math
from collections.abc import Iterable
from textwrap import indent
from typing import Any, NamedTuple

from polyfilter.backends.cpu.interpreter import is_in_domain
from polyfilter.backends.cuda import model_runtime
from polyfilter.backends.cuda.kernel_abi import Kernel
from polyfilter.backends.cuda.samplers import THREAD_SAMPLERS
from polyfilter.codegen.ir import (
    Check,
    Compute,
    Constant,
    Draw,
    Instruction,
    Lookup,
    ModelIR,
    Parameter,
    RowValue,
    RuntimeInput,
    Section,
    Temporary,
    Value,
    Variability,
    Variable,
    list_arguments,
    varies_by_particle,
)
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.simplification import eliminate_dead_code, simplify_section
from polyfilter.compiler import load_source
from polyfilter.timeline.tape import TAPE_FIRST_STREAM

# Numba compiles an operator much faster than a call.
_OPERATORS = {Opcode.ADD: "+", Opcode.SUBTRACT: "-", Opcode.MULTIPLY: "*", Opcode.DIVIDE: "/"}
_RUNTIME_INPUTS = {
    RuntimeInput.TIME: "time",
    RuntimeInput.STEP_SIZE: "row[TAPE_STEP_SIZE]",
    RuntimeInput.MEASUREMENT: "measurement",
}
_HEADER = """\
def {name}(filter_index, item, batch):
    if not is_running(filter_index, batch):
        return
    row, is_valid = get_tape_row(filter_index, batch), True
    parameters = offset_pointer(batch.parameters, filter_index * {parameter_count})
    count = batch.particle_count
    start = filter_index * batch.variable_count * count
    leaf = filter_index * batch.node_count + item
"""
_FLAG_PARTICLE = "if not is_valid:\n    batch.log_weights[leaf] = math.nan"


class ParticleRows(NamedTuple):
    """The variables that particles store: the first `kept_count`, and then the varying parameters.

    The leading `state_count` persist between intervals, observations read the leading
    `observed_count`, and simulated observations follow the leading `stored_count`. The
    `varying_count` parameters are the IR's variables from `first_varying` on.
    """

    kept_count: int
    state_count: int
    observed_count: int
    stored_count: int
    first_varying: int
    varying_count: int


class ModelKernels(NamedTuple):
    """The kernels of a model's boxes, of which only those that are launched get compiled.

    `share_step` has an item for each step of a row, and writes `shared_count` values for it.
    `propagate` reads `batch.particles` through the ancestors, and writes `batch.spare`, which must
    already hold the varying parameters.
    """

    share_step: Kernel
    propagate: Kernel
    weigh: Kernel
    observe: Kernel
    preview: Kernel
    shared_count: int


def generate_model_kernels(ir: ModelIR, rows: ParticleRows) -> ModelKernels:
    """Return the kernels of `ir`, for particles that store `rows`."""
    writer = _KernelWriter(ir, rows)
    bodies = {
        "share_step": writer.write_shared_step(),
        "propagate": writer.write_propagation(),
        "weigh": writer.write_weighting(),
        "observe": [*writer.write_observation(substream=1), _FLAG_PARTICLE],
        "preview": writer.write_observation(substream=2),
    }
    source = "\n".join(
        _HEADER.format(name=name, parameter_count=ir.n_parameters) + _indent_lines(body) + "\n"
        for name, body in bodies.items()
    )
    module = load_source(source, writer.namespace)
    return ModelKernels._make([*(getattr(module, name) for name in bodies), writer.shared_count])


class _KernelWriter:
    """Writes the bodies of kernels, and collects in `namespace` the functions that they call.

    Variable i is the local `v{i}`, and temporary i is `t{i}`.
    """

    def __init__(self, ir: ModelIR, rows: ParticleRows) -> None:
        self._ir, self._rows = ir, rows
        self.namespace: dict[str, Any] = {"math": math, "is_in_domain": is_in_domain}
        self.namespace |= {name: getattr(model_runtime, name) for name in model_runtime.__all__}
        live = [variable for variable in ir.step.stores if variable.index < rows.kept_count]
        self._step = eliminate_dead_code(simplify_section(ir.step), live)
        self._particle_instructions = list(filter(_runs_per_particle, self._step.instructions))
        operands = [value for item in self._particle_instructions for value in list_arguments(item)]
        self._shared_values: list[Value] = [
            value
            for value in dict.fromkeys([*operands, *self._step.stores.values()])
            if not varies_by_particle(value) and not isinstance(value, Constant)
        ]
        # The keys of each draw follow the shared values.
        self._key_slots: dict[Draw, range] = {}
        self.shared_count = len(self._shared_values)
        for draw in self._particle_instructions:
            if isinstance(draw, Draw):
                stop = self.shared_count + THREAD_SAMPLERS[draw.distribution].key_count
                self._key_slots[draw], self.shared_count = range(self.shared_count, stop), stop

    def write_shared_step(self) -> list[str]:
        """Return the lines that compute the shared values and keys of step `item` of the row."""
        lines = [
            "step = int(row[TAPE_FIRST_STEP]) + item",
            "if step >= row[TAPE_STOP_STEP]:\n    return",
            "time = row[TAPE_START_TIME] + step * row[TAPE_STEP_SIZE]",
            "key = split(compute_box_key(filter_index, batch, PROPAGATION_BOX), 1)",
            "key = split(key, FIRST_STEP_ITERATION + step)",
            f"shared = get_shared_values(filter_index, batch, item, {self.shared_count})",
        ]
        for instruction in self._step.instructions:
            if not _runs_per_particle(instruction):
                lines.append(self._write_instruction(instruction, {}, "key"))
        for slot, value in enumerate(self._shared_values):
            lines.append(f"shared[{slot}] = {self._write_value(value, {})}")
        for draw, slots in self._key_slots.items():
            lines.append(f"keys{slots.start} = {self._write_key_derivation(draw, 'key')}")
            for index, slot in enumerate(slots):
                lines.append(f"shared[{slot}] = bits_to_float(keys{slots.start}[{index}])")
        return [*lines, "if not is_valid:\n    batch.has_shared_errors[filter_index] = 1"]

    def write_propagation(self) -> list[str]:
        """Return the lines that advance the ancestor of particle `item` over the row."""
        ir, rows = self._ir, self._rows

        def write_loads(indices: range) -> list[str]:
            return [f"v{index} = batch.particles[source + {index} * count]" for index in indices]

        reports = [self._write_section(ir.report_observed, "split(key, 1)")]
        if rows.kept_count > rows.observed_count:
            reports.append(self._write_section(ir.report_unobserved, "split(key, 2)"))
        return [
            "source = start + batch.ancestors[filter_index * count + item]",
            "key = split(compute_box_key(filter_index, batch, PROPAGATION_BOX), 1)",
            "time = row[TAPE_START_TIME]",
            *(f"v{index} = 0.0" for index in range(rows.first_varying)),
            *self._write_varying_loads("spare"),
            "if not row[TAPE_RESTART]:",
            _indent_lines(write_loads(range(rows.state_count))),
            "if row[TAPE_FIRST_STEP]:",
            _indent_lines(write_loads(range(rows.state_count, rows.kept_count))),
            "else:",
            _indent_lines(self._write_section(ir.clear_totals, "split(key, 0)")),
            "if row[TAPE_RESTART]:",
            _indent_lines(self._write_section(ir.initialise, "split(key, 0)")),
            *self._write_step_loop(),
            "time = row[TAPE_END_TIME]",
            *(line for report in reports for line in report),
            *(f"batch.spare[start + {i} * count + item] = v{i}" for i in range(rows.kept_count)),
            _FLAG_PARTICLE,
        ]

    def write_weighting(self) -> list[str]:
        """Return the lines that add the row's log-densities to particle `item`'s log-weight."""
        lines = [*self._write_observed_loads(substream=1), "log_weight = batch.log_weights[leaf]"]
        for term, section in enumerate(self._ir.log_densities):
            density = f"v{self._rows.stored_count + self._ir.term_streams[term]}"
            # With valid arguments, a log-density is NaN only by overflow, far into its tail.
            addition = f"log_weight += -math.inf if math.isnan({density}) else {density}"
            lines += [
                f"measurement = row[{TAPE_FIRST_STREAM + term}]",
                "if not math.isnan(measurement):",
                _indent_lines([*self._write_section(section, f"split(key, {term})"), addition]),
            ]
        return [*lines, "batch.log_weights[leaf] = log_weight if is_valid else math.nan"]

    def write_observation(self, substream: int) -> list[str]:
        """Return the lines that draw the observations of particle `item` from a key `substream`."""
        lines = self._write_observed_loads(substream)
        for stream, section in enumerate(self._ir.observations):
            lines += self._write_section(section, f"split(key, {stream})")
        for index in range(self._rows.stored_count, self._rows.kept_count):
            lines.append(f"batch.particles[start + {index} * count + item] = v{index}")
        return lines

    def _write_step_loop(self) -> list[str]:
        """Return the loop over the row's steps, which reads what `write_shared_step` computed."""
        names = {value: f"s{slot}" for slot, value in enumerate(self._shared_values)}
        locate_values = (
            f"shared = get_shared_values(filter_index, batch, {{}}, {self.shared_count})"
        )
        prologue, body = [locate_values.format(0)], [locate_values.format("step")]
        for slot, value in enumerate(self._shared_values):
            lines = prologue if value.variability is Variability.PER_INTERVAL else body
            lines.append(f"s{slot} = shared[{slot}]")
        for instruction in self._particle_instructions:
            if isinstance(instruction, Draw):
                keys = (f"float_to_bits(shared[{slot}]), " for slot in self._key_slots[instruction])
                body.append(self._write_draw(instruction, names, f"({''.join(keys)})"))
            else:
                body.append(self._write_instruction(instruction, names, "key"))
        body += self._write_stores(self._step, names)
        header = "for step in range(int(row[TAPE_STOP_STEP] - row[TAPE_FIRST_STEP])):"
        return [*prologue, header, _indent_lines(body)]

    def _write_observed_loads(self, substream: int) -> list[str]:
        """Return the lines that load what observations read, and derive their key."""
        return [
            f"key = split(compute_box_key(filter_index, batch, WEIGHTING_BOX), {substream})",
            "time = row[TAPE_END_TIME]",
            *self._write_varying_loads("particles"),
            *(
                f"v{index} = batch.particles[start + {index} * count + item]"
                for index in range(self._rows.observed_count)
            ),
        ]

    def _write_varying_loads(self, buffer: str) -> list[str]:
        """Return the lines that load the per-particle parameters from the field `buffer`."""
        rows = self._rows
        return [
            f"v{rows.first_varying + index} = "
            f"batch.{buffer}[start + {rows.kept_count + index} * count + item]"
            for index in range(rows.varying_count)
        ]

    def _write_section(self, section: Section, key: str) -> list[str]:
        """Return the lines of `section`, whose draws derive from the expression `key`."""
        section = simplify_section(section)
        lines = [self._write_instruction(item, {}, key) for item in section.instructions]
        return lines + self._write_stores(section, {})

    def _write_stores(self, section: Section, names: dict[Value, str]) -> list[str]:
        """Return the assignments of the stores of `section`, which take effect simultaneously."""
        return [
            *(
                f"next{variable.index} = {self._write_value(value, names)}"
                for variable, value in section.stores.items()
            ),
            *(f"v{variable.index} = next{variable.index}" for variable in section.stores),
        ]

    def _write_instruction(
        self, instruction: Instruction, names: dict[Value, str], key: str
    ) -> str:
        """Return the statement of `instruction`. `names` overrides the expressions of values."""
        arguments = [self._write_value(value, names) for value in list_arguments(instruction)]
        match instruction:
            case Check(_, (low, high, is_integer, _)):
                domain = f"{_write_number(low)}, {_write_number(high)}, {is_integer}"
                return f"is_valid &= is_in_domain({arguments[0]}, ({domain}))"
            case Draw():
                keys = self._write_key_derivation(instruction, key)
                return self._write_draw(instruction, names, keys)
            case Lookup(_, curve):
                expression = f"evaluate_curve(filter_index, batch, {curve.index}, {arguments[0]})"
            case Compute(_, opcode) if opcode in _OPERATORS:
                expression = f" {_OPERATORS[opcode]} ".join(arguments)
            case Compute(_, opcode):
                self.namespace[opcode.name] = opcode.function
                expression = f"{opcode.name}({', '.join(arguments)})"
                # Mixing exponents are often 1, and all threads then skip a log and an exp.
                if opcode is Opcode.POWER and not varies_by_particle(instruction.arguments[1]):
                    expression = f"{arguments[0]} if {arguments[1]} == 1.0 else {expression}"
        return f"t{instruction.result.index} = {expression}"

    def _write_key_derivation(self, draw: Draw, key: str) -> str:
        """Return the expression of the tuple of keys for `draw`, in a section with `key`."""
        name = f"derive_{draw.distribution}_keys"
        self.namespace[name] = THREAD_SAMPLERS[draw.distribution].derive_keys
        return f"{name}(split({key}, {draw.stream_index}))"

    def _write_draw(self, draw: Draw, names: dict[Value, str], keys: str) -> str:
        """Return the statement that samples `draw` for particle `item`, from the tuple `keys`."""
        name = f"draw_{draw.distribution}"
        self.namespace[name] = THREAD_SAMPLERS[draw.distribution].draw
        arguments = ", ".join(self._write_value(value, names) for value in draw.arguments)
        return f"t{draw.result.index} = {name}({keys}, item, {arguments})"

    def _write_value(self, value: Value, names: dict[Value, str]) -> str:
        """Return the expression of `value`. It contains none of the user's text."""
        match value:
            case _ if value in names:
                return names[value]
            case Constant(number):
                return _write_number(number)
            case Parameter(index):
                return f"parameters[{index}]"
            case RowValue(index):
                return f"row[{TAPE_FIRST_STREAM + len(self._ir.log_densities) + index}]"
            case Variable(index):
                return f"v{index}"
            case Temporary(index):
                return f"t{index}"
            case _:
                return _RUNTIME_INPUTS[value]


def _runs_per_particle(instruction: Instruction) -> bool:
    """Return whether `instruction` computes or checks a value that differs between particles."""
    is_check = isinstance(instruction, Check)
    return varies_by_particle(instruction.argument if is_check else instruction.result)  # type: ignore[union-attr]


def _write_number(number: float) -> str:
    """Return a Python expression of the float `number`, which may be infinite or NaN."""
    return f"({float(number)!r})".replace("inf", "math.inf").replace("nan", "math.nan")


def _indent_lines(lines: Iterable[str]) -> str:
    """Return `lines` as the indented body of a compound statement."""
    return indent("\n".join(lines) or "pass", "    ")
