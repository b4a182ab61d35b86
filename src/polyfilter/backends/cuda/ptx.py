"""Compilation of a kernel to PTX, the assembly language that NVIDIA's driver loads.

Numba lowers the kernel and the CPU's scalar functions to LLVM IR, and LLVM's NVPTX target
translates that. Float64 arithmetic is not contracted or reordered, so it gives the CPU's bits.
"""

import re
from contextlib import suppress
from importlib import resources
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
from numba import types
from numba.core import compiler
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from nvidia import cu13

from polyfilter.backends.cuda.kernel_abi import FilterBatch, FloatPointer, IntPointer, Kernel
from polyfilter.compiler.cache import compilation_logger, select_cache_directory
from polyfilter.compiler.fingerprint import compute_fingerprint
from polyfilter.compiler.private_directory import read_private_file, write_private_file
from polyfilter.memory import pause_garbage_collection

ENTRY_NAME = "run_kernel"
MAX_BLOCK_SIZE = 128

# This limits the registers of a thread, which the rare float64 paths would otherwise decide.
_MIN_RESIDENT_BLOCK_COUNT = 5
_TRIPLE = "nvptx64-nvidia-cuda"
# The driver translates this to the instructions of any later GPU.
_ARCHITECTURE = "sm_75"
_LIBDEVICE_PATH = "nvvm/libdevice/libdevice.10.bc"
_NUMBA_TYPES = {
    int: types.int64,
    FloatPointer: types.CPointer(types.float64),
    IntPointer: types.CPointer(types.int64),
}
_FIELD_TYPES = [_NUMBA_TYPES[annotation] for annotation in FilterBatch.__annotations__.values()]
_LIBRARY_FUNCTION = re.compile(
    r"(?:llvm\.)?((?:a?(?:sin|cos|tan)h?|atan2|exp|exp2|expm1|log|log1p|log2|log10|pow|erfc?"
    r"|[lt]gamma))(?:\.f64)?"
)
# Numba calls the C library's square roots, for which a GPU has correctly rounded instructions.
_SQUARE_ROOTS = """
define double @sqrt(double %value) alwaysinline {
  %root = call double @llvm.sqrt.f64(double %value)
  ret double %root
}
define float @sqrtf(float %value) alwaysinline {
  %root = call float @llvm.sqrt.f32(float %value)
  ret float %root
}
"""
_GPU_ENTRY = """
define ptx_kernel void @{entry}(ptr byval([{word_count} x i64]) align 8 %words)
    "nvvm.maxntid"="{block_size}" "nvvm.minctasm"="{block_count}" {{
  %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
  %block_size = call i32 @llvm.nvvm.read.ptx.sreg.ntid.x()
  %thread = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
  %filter32 = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.y()
  %first_item = mul i32 %block, %block_size
  %item32 = add i32 %first_item, %thread
  %item = zext i32 %item32 to i64
  %filter = zext i32 %filter32 to i64
  %item_count = load i64, ptr %words
  %has_item = icmp ult i64 %item, %item_count
  br i1 %has_item, label %run, label %exit
run:
  call void @run_item(i64 %filter, i64 %item, ptr %words)
  br label %exit
exit:
  ret void
}}
"""


def get_ptx(kernel: Kernel) -> bytes:
    """Return the PTX of `kernel`, from the disk cache if it is there.

    Its function `ENTRY_NAME` takes one array of int64: the item count, and then a `FilterBatch`.
    """
    directory = select_cache_directory()
    toolchain = llvmlite.__version__, Path(__file__).read_text(), str(_FIELD_TYPES)
    name = f"{compute_fingerprint(kernel, FilterBatch, toolchain)[:40]}.ptx"
    with suppress(OSError):
        if directory:
            return read_private_file(directory / name)
    ptx = compile_to_ptx(kernel).encode()
    with suppress(OSError):
        if directory:
            write_private_file(directory / name, ptx)
    return ptx


def compile_to_ptx(kernel: Kernel) -> str:
    """Return the PTX of `kernel`. NVIDIA's libdevice replaces the C library's functions."""
    entry = _GPU_ENTRY.format(
        entry=ENTRY_NAME,
        word_count=1 + len(_FIELD_TYPES),
        block_size=MAX_BLOCK_SIZE,
        block_count=_MIN_RESIDENT_BLOCK_COUNT,
    )
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(_ARCHITECTURE, opt=3)
    with global_compiler_lock:
        module = lower_kernel(kernel, entry + _SQUARE_ROOTS)
        needs_libdevice = False
        for function in list(module.functions):
            if match := _LIBRARY_FUNCTION.fullmatch(function.name):
                function.name, needs_libdevice = f"__nv_{match[1]}", True
        # A renamed intrinsic becomes an ordinary function only when the module is read again.
        module = llvm.parse_assembly(str(module))
        module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
        if needs_libdevice:
            libdevice = llvm.parse_bitcode(resources.read_binary(cu13, _LIBDEVICE_PATH))
            libdevice.triple, libdevice.data_layout = module.triple, module.data_layout
            module.link_in(libdevice)
        optimise_module(module, machine)
        return str(machine.emit_assembly(module))


def lower_kernel(kernel: Kernel, entry: str) -> Any:
    """Return an LLVM module with `kernel`, all that it calls, and the IR text `entry`.

    `entry` defines `ENTRY_NAME`, which calls `run_item(filter, item, words)`.
    """
    compilation_logger.info("compiling %s", kernel.__name__)
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.nrt = "numpy", False
    argument_types = types.int64, types.int64, types.NamedTuple(_FIELD_TYPES, FilterBatch)
    contexts = cpu_target.typing_context, cpu_target.target_context
    with pause_garbage_collection():
        result = compiler.compile_extra(*contexts, kernel, argument_types, types.void, flags, {})
    # Finalising the library would optimise it for the CPU, and generate unused machine code.
    module = result.library._final_module.clone()
    for library in dict.fromkeys(result.library._linking_libraries):
        module.link_in(library._get_module_for_linking(), preserve=True)
    module.get_function(result.fndesc.mangled_name).add_function_attribute("alwaysinline")
    module.link_in(llvm.parse_assembly(entry + _write_item_runner(result.fndesc.mangled_name)))
    return module


def optimise_module(module: Any, machine: Any) -> None:
    """Inline and optimise `module` for the target `machine`, keeping only `ENTRY_NAME` public."""
    for value in (*module.functions, *module.global_variables):
        is_reserved = value.name == ENTRY_NAME or value.name.startswith("llvm.")
        if not value.is_declaration and not is_reserved:
            value.linkage = "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization = options.slp_vectorization = False
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)


def _write_item_runner(function_name: str) -> str:
    """Return the IR of `run_item`, which unpacks a `FilterBatch` for Numba's calling convention."""
    lines, arguments = [], []
    for index, field_type in enumerate(_FIELD_TYPES, 1):
        lines.append(f"%address{index} = getelementptr i64, ptr %words, i64 {index}")
        if field_type == types.int64:
            lines.append(f"%field{index} = load i64, ptr %address{index}")
            arguments.append(f"i64 %field{index}")
        else:
            # Address space 1 is a GPU's global memory, and a CPU ignores it.
            lines.append(f"%global{index} = load ptr addrspace(1), ptr %address{index}")
            lines.append(f"%field{index} = addrspacecast ptr addrspace(1) %global{index} to ptr")
            arguments.append(f"ptr %field{index}")
    leading = "ptr %result, ptr %exception, i64 %filter, i64 %item"
    call = f'i32 @"{function_name}"({", ".join([leading, *arguments])})'
    return "\n".join(
        [
            f"declare {call}",
            "define internal void @run_item(i64 %filter, i64 %item, ptr %words) alwaysinline {",
            "%result = alloca ptr",
            "%exception = alloca ptr",
            *lines,
            f"call {call}",
            "ret void",
            "}",
        ]
    )
