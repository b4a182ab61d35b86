"""Compilation of a run of scalar instructions to one kernel, which gives the same bits."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from polyfilter.backends.cpu import kernel_addresses
from polyfilter.backends.cpu.interpreter import is_in_domain
from polyfilter.codegen.ir import Check, Compute, Constant, Value
from polyfilter.codegen.operations import Opcode
from polyfilter.compiler import leaf, load_source

_OPERATOR_BY_OPCODE = {
    Opcode.ADD: "+",
    Opcode.SUBTRACT: "-",
    Opcode.MULTIPLY: "*",
    Opcode.DIVIDE: "/",
}
_HEADER = "def run_fused(registers, n_lanes, destination, offset0, offset1, offset2, offset3):"


def compile_scalar_run(
    instructions: Sequence[Compute | Check],
    live_values: Collection[Value],
    get_register: Callable[[Value], int],
) -> int:
    """Return the address of an operation that runs `instructions` on the registers.

    It writes the results that are among `live_values`. Its destination is 1 if all checks passed.
    """
    lines, names = [_HEADER, "is_valid = True"], dict[Value, str]()
    namespace: dict[str, Any] = {"is_in_domain": is_in_domain}

    def read_value(value: Value) -> str:
        """Return the local variable that holds `value`, loading it on first use."""
        if value not in names:
            names[value] = f"value{len(names)}"
            lines.append(f"{names[value]} = registers[{get_register(value)}]")
        return names[value]

    for item in instructions:
        if isinstance(item, Check):
            low, high = (read_value(Constant(limit)) for limit in item.domain[:2])
            domain = f"({low}, {high}, {item.domain.is_integer})"
            argument = read_value(item.argument)
            lines.append(f"is_valid &= is_in_domain({argument}, {domain})")
            continue
        arguments = list(map(read_value, item.arguments))
        if operator := _OPERATOR_BY_OPCODE.get(item.opcode):
            expression = f" {operator} ".join(arguments)
        else:
            namespace[f"compute_{item.opcode}"] = item.opcode.function
            expression = f"compute_{item.opcode}({', '.join(arguments)})"
        names[item.result] = f"value{len(names)}"
        lines.append(f"{names[item.result]} = {expression}")
        if item.result in live_values:
            lines.append(f"registers[{get_register(item.result)}] = {names[item.result]}")
    lines.append("registers[destination] = is_valid")
    module = load_source("\n    ".join(lines), namespace)
    return int(kernel_addresses.get_loop_address(leaf(module.run_fused)))
