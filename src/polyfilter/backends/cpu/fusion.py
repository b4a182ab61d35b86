"""Fusion of consecutive element-wise instructions into one generated, vectorised loop.

The loop calls the same `Opcode.function`s as the interpreter, so both give the same bits. Its
source holds only opcode names, offsets and numbers, and never text from a model.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import batched, groupby

import numpy as np

from polyfilter.backends.cpu import kernel_abi, kernel_addresses
from polyfilter.backends.cpu.allocation import AllocatedSection, find_last_uses
from polyfilter.backends.cpu.instruction_selection import CpuInstruction
from polyfilter.backends.cpu.interpreter import is_in_domain
from polyfilter.backends.cpu.linking import encode_instruction
from polyfilter.codegen.domains import FINITE
from polyfilter.codegen.ir import Constant, Value, varies_by_particle
from polyfilter.codegen.operations import IEEE_EXACT_OPCODES, Opcode
from polyfilter.compiler import leaf, load_source
from polyfilter.compiler.elementary import float_to_bits

FUSIBLE_OPCODES = IEEE_EXACT_OPCODES | {Opcode.ADD_PRODUCT, Opcode.CLIP, Opcode.LIMIT_TO_AVAILABLE}
"""The others are faster in loops of their own: they need many registers, or do not vectorise."""

# A shorter run gains too little to be worth compiling.
_MIN_LOOP_INSTRUCTIONS = 3
# LLVM's dependence analysis is quadratic in the size of a loop.
_MAX_LOOP_INSTRUCTIONS = 160
_FINITE_LIMITS = tuple(map(Constant, (FINITE.low, FINITE.high, FINITE.is_integer)))

_FUSED_LOOP = """
def run_fused_loop(workspace, n_lanes, destination, offset0, offset1, offset2, offset3):
    {register_loads}
    failures = 0
    for lane in range(n_lanes):
        {body}
    if failures << 1:
        workspace[{replay_offset}] = 1.0
"""


def is_fusible(instruction: CpuInstruction) -> bool:
    """Return whether `instruction` is a check, or a fusible operation on rows."""
    if instruction.kind == kernel_abi.OP_CHECK_DOMAIN:
        return True
    return instruction.callee in FUSIBLE_OPCODES and varies_by_particle(instruction.result)


def link_fused_instructions(
    section: AllocatedSection, n_variables: int, n_rows: int
) -> Iterator[list[int]]:
    """Compile and yield the bytecode of `section.loop_instructions`, with fusible runs fused.

    A failed check records no error, and sets `REPLAY_REGISTER` instead.
    """
    last_uses, stop = find_last_uses(section.loop_instructions), 0
    for can_fuse, group in groupby(section.loop_instructions, is_fusible):
        for instructions in batched(group, _MAX_LOOP_INSTRUCTIONS if can_fuse else 1, strict=False):
            stop += len(instructions)
            has_check = any(item.kind == kernel_abi.OP_CHECK_DOMAIN for item in instructions)
            if len(instructions) < _MIN_LOOP_INSTRUCTIONS and not has_check:
                yield from (encode_instruction(item, section, n_rows) for item in instructions)
                continue
            outputs = [
                result
                for kind, result, *_ in instructions
                if kind != kernel_abi.OP_CHECK_DOMAIN
                and (
                    last_uses.get(result, 0) >= stop
                    or section.storage_indices[result] < n_variables
                )
            ]
            address = _LoopGenerator(section, n_rows).compile_loop(instructions, outputs)
            yield [kernel_abi.OP_CALL, address, True, 0, 0, *[0] * kernel_abi.MAX_ARGUMENT_COUNT]


@cache
def _compile_source(source: str) -> int:
    """Return the address of the loop in `source`. Machine code is never freed, so it is shared."""
    namespace = {opcode.name: opcode.function for opcode in Opcode if opcode in FUSIBLE_OPCODES}
    helpers = {
        "is_in_domain": is_in_domain,
        "uint64": np.uint64,
        "float_to_bits": float_to_bits,
    }
    module = load_source(source, namespace | helpers)
    return kernel_addresses.get_loop_address(leaf(module.run_fused_loop))


def _format_balanced_sum(names: Sequence[str]) -> str:
    """Return source for the sum of `names` as a balanced tree, which has the least latency."""
    if len(names) == 1:
        return names[0]
    middle = len(names) // 2
    return f"({_format_balanced_sum(names[:middle])} + {_format_balanced_sum(names[middle:])})"


class _LoopGenerator:
    """Generates one loop. Rows are at constant offsets, so LLVM needs no run-time alias checks."""

    def __init__(self, section: AllocatedSection, n_rows: int) -> None:
        self._section, self._n_rows = section, n_rows
        self._register_loads: list[str] = []
        self._body: list[str] = []
        self._local_names: dict[Value, str] = {}

    def compile_loop(self, instructions: Sequence[CpuInstruction], outputs: list[Value]) -> int:
        """Return the address of a loop that runs `instructions`, and then stores `outputs`."""
        finite_names = []
        for _, result, arguments, callee, _ in instructions:
            if isinstance(callee, Opcode):
                self._emit_operation(result, callee, arguments)
            elif arguments[1:] == _FINITE_LIMITS:
                finite_names.append(self._load_value(result))
            else:
                value, low, high, is_integer = (self._format_operand(item) for item in arguments)
                domain = f"({low}, {high}, {is_integer} != 0.0)"
                self._body.append(f"failures |= not is_in_domain({value}, {domain})")
        if finite_names:
            # The product has only its sign bit set unless it is NaN. If the sum overflows, the
            # replay finds no error.
            total = _format_balanced_sum(list(dict.fromkeys(finite_names)))
            self._body.append(f"failures |= float_to_bits({total} * 0.0)")
        self._body += [
            f"{self._format_row(value)} = {self._local_names[value]}" for value in outputs
        ]
        source = _FUSED_LOOP.format(
            register_loads="\n    ".join(self._register_loads),
            body="\n        ".join(self._body),
            replay_offset=self._n_rows * kernel_abi.ROW_STRIDE + kernel_abi.REPLAY_REGISTER,
        )
        return _compile_source(source)

    def _emit_operation(self, result: Value, opcode: Opcode, arguments: tuple[Value, ...]) -> None:
        """Append the source line that assigns `opcode` of `arguments` to a local for `result`."""
        call = f"{opcode.name}({', '.join(map(self._format_operand, arguments))})"
        self._body.append(f"{self._declare_local(result)} = {call}")

    def _format_operand(self, value: Value) -> str:
        """Return a literal for a finite constant, or else the local variable that holds `value`."""
        if isinstance(value, Constant) and math.isfinite(value.number):
            return repr(float(value.number))
        return self._load_value(value)

    def _load_value(self, value: Value) -> str:
        """Return the local variable that holds `value`, emitting its load on first use."""
        if value not in self._local_names:
            name = self._declare_local(value)
            if varies_by_particle(value):
                self._body.append(f"{name} = {self._format_row(value)}")
            else:
                offset = self._section.compute_offset(value, self._n_rows)
                self._register_loads.append(f"{name} = workspace[{offset}]")
        return self._local_names[value]

    def _declare_local(self, value: Value) -> str:
        """Return the name of the local variable for `value`, choosing one on first use."""
        return self._local_names.setdefault(value, f"value{len(self._local_names)}")

    def _format_row(self, value: Value) -> str:
        """Return the source that indexes the current particle's `value` in the workspace."""
        return f"workspace[lane + uint64({self._section.compute_offset(value, self._n_rows)})]"
