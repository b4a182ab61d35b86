import math
import re

import numpy as np
import pytest

from polyfilter.backends.cuda import ptx, summary_kernels, weight_kernels
from polyfilter.backends.cuda.kernel_abi import FilterBatch
from polyfilter.backends.cuda.walk_kernels import make_walk_kernel
from polyfilter.codegen.operations import Opcode
from polyfilter.compiler import load_source
from polyfilter.filters import device_filter
from polyfilter.io.model_file import read_model
from polyfilter.stockflow.cuda_system import CudaSystem
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.tape import build_default_layout

ARGUMENTS = 0.3, 3.0, 0.6, 2.0


def build_opcode_kernel():
    """Return a kernel that applies every operation to `parameters`, and writes to `particles`."""
    lines = ["def apply_operations(filter_index, item, batch):"]
    for index, opcode in enumerate(Opcode):
        arguments = ", ".join(f"batch.parameters[{position}]" for position in range(opcode.arity))
        lines.append(f"    batch.particles[{index}] = {opcode.name}({arguments})")
    namespace = {opcode.name: opcode.function for opcode in Opcode}
    return load_source("\n".join(lines), namespace).apply_operations


def assert_compiles_without_external_symbols(kernel):
    code = ptx.get_ptx(kernel).decode()
    assert f".entry {ptx.ENTRY_NAME}(" in code
    assert re.findall(r"\.extern.*", code) == []


@pytest.mark.parametrize(
    "kernel",
    [
        weight_kernels.sum_children,
        weight_kernels.copy_carried_variables,
        weight_kernels.compute_weight,
        weight_kernels.record_row,
        summary_kernels.sum_lane_moments,
        device_filter._choose_ancestor,
        device_filter._update_tracker,
        *device_filter._SUMMARY_KERNELS,
        make_walk_kernel(3),
    ],
    ids=lambda kernel: kernel.__name__,
)
def test_filter_kernel_compiles_to_ptx(kernel):
    assert_compiles_without_external_symbols(kernel)


def test_model_kernels_compile_to_ptx(model_path):
    system = CudaSystem(None, StockFlowSystem(read_model(model_path)))
    program = system.get_program(build_default_layout(2), (), False)
    for kernel in program.get_kernels(program.layout.first_varying_row)[:-1]:
        assert_compiles_without_external_symbols(kernel)


@pytest.mark.slow
def test_every_operation_compiles_to_ptx():
    assert_compiles_without_external_symbols(build_opcode_kernel())


@pytest.mark.slow
def test_every_operation_gives_the_value_of_the_cpu(device):
    memory = np.array([*ARGUMENTS, *[math.nan] * len(Opcode)])
    address = device.reserve_memory(memory.nbytes)
    device.upload_array(address, memory)
    batch = FilterBatch(1, 1, parameters=address, particles=address + 8 * len(ARGUMENTS))
    device.launch_kernel(build_opcode_kernel(), batch, 1)
    device.download_array(address, memory)
    expected = [opcode.function(*ARGUMENTS[: opcode.arity]) for opcode in Opcode]
    np.testing.assert_allclose(memory[len(ARGUMENTS) :], expected, rtol=1e-13)
