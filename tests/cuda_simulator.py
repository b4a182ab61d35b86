"""A `Device` that runs the GPU's kernels on the CPU, one thread after another."""

import ctypes
from functools import cache

import llvmlite
import llvmlite.binding as llvm
import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from polyfilter.backends.cuda import ptx
from polyfilter.backends.cuda.kernel_abi import FilterBatch
from polyfilter.compiler.cache import select_cache_directory
from polyfilter.compiler.fingerprint import compute_fingerprint
from polyfilter.compiler.private_directory import read_private_file, write_private_file

# Threads run last to first, since a kernel may rely on no order.
HOST_ENTRY = f"""
define void @{ptx.ENTRY_NAME}(ptr %words) {{
start:
  %item_count = load i64, ptr %words
  %filter_count_address = getelementptr i64, ptr %words, i64 1
  %filter_count = load i64, ptr %filter_count_address
  %thread_count = mul i64 %item_count, %filter_count
  br label %loop
loop:
  %remaining = phi i64 [%thread_count, %start], [%thread, %loop]
  %thread = sub i64 %remaining, 1
  %filter = udiv i64 %thread, %item_count
  %item = urem i64 %thread, %item_count
  call void @run_item(i64 %filter, i64 %item, ptr %words)
  %is_done = icmp eq i64 %thread, 0
  br i1 %is_done, label %exit, label %loop
exit:
  ret void
}}
"""
_engines = []


class SimulatedDevice:
    """Its memory starts as NaN or -1, so that a read of unwritten memory shows."""

    name = "simulator"

    def measure_available_bytes(self):
        return 2**31

    def reserve_memory(self, byte_count):
        assert byte_count <= self.measure_available_bytes()
        self._memory = np.full(byte_count, 0xFF, np.uint8)
        return self._memory.ctypes.data

    def clear_memory(self, address, byte_count):
        self._select_bytes(address, byte_count)[:] = 0

    def upload_array(self, address, array):
        self._select_bytes(address, array.nbytes)[:] = memoryview(array).cast("B")

    def download_array(self, address, array):
        memoryview(array).cast("B")[:] = self._select_bytes(address, array.nbytes)

    def launch_kernel(self, kernel, batch, item_count):
        assert item_count > 0
        words = np.array([item_count, *batch], np.int64)
        load_host_kernel(kernel)(words.ctypes.data)

    def _select_bytes(self, address, byte_count):
        offset = address - self._memory.ctypes.data
        assert 0 <= offset <= len(self._memory) - byte_count
        return self._memory[offset : offset + byte_count]


@cache
@global_compiler_lock
def load_host_kernel(kernel):
    """Return a function that runs every thread of `kernel`. Its machine code is cached on disk."""
    processor, features = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    machine = llvm.Target.from_default_triple().create_target_machine(processor, features, jit=True)
    inputs = kernel, FilterBatch, ptx.lower_kernel, HOST_ENTRY, features, llvmlite.__version__
    path = select_cache_directory() / f"{compute_fingerprint(*inputs)[:40]}.o"
    if not path.exists():
        module = ptx.lower_kernel(kernel, HOST_ENTRY)
        ptx.optimise_module(module, machine)
        write_private_file(path, machine.emit_object(module))
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(read_private_file(path)))
    engine.finalize_object()
    _engines.append(engine)
    return ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address(ptx.ENTRY_NAME))
