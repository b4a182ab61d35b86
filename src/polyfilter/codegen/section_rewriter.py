"""Construction of a section from an existing one, for the passes that add instructions."""

from collections.abc import Mapping
from itertools import count

from polyfilter.codegen.ir import (
    Check,
    Compute,
    Instruction,
    Section,
    Temporary,
    Value,
    Variability,
)
from polyfilter.codegen.operations import Opcode


class SectionRewriter:
    """Collects the `instructions` that replace those of `section`, whose values stay valid."""

    def __init__(self, section: Section) -> None:
        self.section = section
        self.instructions: list[Instruction] = []
        results = (item.result for item in section.instructions if not isinstance(item, Check))
        self._new_indices = count(max((result.index for result in results), default=0) + 1)
        self._results: dict[tuple[Opcode, tuple[Value, ...]], Temporary] = {}

    def create_temporary(self, variability: Variability) -> Temporary:
        """Return a temporary that the section does not use."""
        return Temporary(next(self._new_indices), variability)

    def emit_operation(self, opcode: Opcode, *arguments: Value) -> Temporary:
        """Return the result of `opcode` on `arguments`, reusing one that this method emitted."""
        if (opcode, arguments) not in self._results:
            result = self.create_temporary(max(value.variability for value in arguments))
            self.instructions.append(Compute(result, opcode, arguments))
            self._results[opcode, arguments] = result
        return self._results[opcode, arguments]

    def build_section(self, replacements: Mapping[Value, Value] | None = None) -> Section:
        """Return the new section, in whose stores each key of `replacements` is replaced."""
        replacements = replacements or {}
        stores = {
            name: replacements.get(value, value) for name, value in self.section.stores.items()
        }
        return Section(self.section.name, tuple(self.instructions), stores)
