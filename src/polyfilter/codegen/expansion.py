"""IR passes that expand a compound operation into its parts, which give the same bits."""

import math
from collections.abc import Container

from polyfilter.codegen.ir import Compute, Constant, Draw, Section, Value
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.section_rewriter import SectionRewriter

STANDARD_NORMAL = "standard_normal"


def expand_powers(section: Section, unit_exponents: Container[Value] = ()) -> Section:
    """Replace each `POWER` with a logarithm and an exponential, which can be shared or hoisted.

    Separate loops over the two also have half the latency of one loop over both. A power with one
    of `unit_exponents`, which are known to be 1, becomes its base.
    """
    rewriter = SectionRewriter(section)
    emit_operation = rewriter.emit_operation
    for instruction in section.instructions:
        match instruction:
            case Compute(result, Opcode.POWER, (base, exponent)) if exponent in unit_exponents:
                rewriter.instructions.append(Compute(result, Opcode.COPY, (base,)))
            case Compute(result, Opcode.POWER, (base, exponent)):
                log_base = emit_operation(Opcode.LOG, emit_operation(Opcode.ABS, base))
                log_magnitude = emit_operation(Opcode.MULTIPLY, exponent, log_base)
                arguments = emit_operation(Opcode.EXP, log_magnitude), base, exponent
                rewriter.instructions.append(Compute(result, Opcode.FINISH_POWER, arguments))
            case _:
                rewriter.instructions.append(instruction)
    return rewriter.build_section()


def expand_normal_draws(section: Section) -> Section:
    """Replace each normal draw with a standard normal one, which depends on no other value."""
    rewriter = SectionRewriter(section)
    emit_operation = rewriter.emit_operation
    for instruction in section.instructions:
        match instruction:
            case Draw(result, "normal", (mean, sd), stream_index):
                variate = rewriter.create_temporary(result.variability)
                rewriter.instructions.append(Draw(variate, STANDARD_NORMAL, (), stream_index))
                is_valid = emit_operation(Opcode.GREATER_EQUAL, sd, Constant(0.0))
                scale = emit_operation(Opcode.SELECT, is_valid, sd, Constant(math.nan))
                deviation = emit_operation(Opcode.MULTIPLY, scale, variate)
                rewriter.instructions.append(Compute(result, Opcode.ADD, (mean, deviation)))
            case _:
                rewriter.instructions.append(instruction)
    return rewriter.build_section()
