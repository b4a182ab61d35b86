"""A GPU, through NVIDIA's bindings of the CUDA driver. This needs the extra `cuda`."""

import ctypes
import struct
from typing import Any

import numpy as np
from cuda import pathfinder
from cuda.bindings import driver

from polyfilter.backends.cuda.kernel_abi import FilterBatch, Kernel
from polyfilter.backends.cuda.ptx import ENTRY_NAME, MAX_BLOCK_SIZE, get_ptx
from polyfilter.errors import InputError

_WARP_SIZE = 32
_ARGUMENT_FORMAT = struct.Struct(f"{1 + len(FilterBatch._fields)}q")
_MIN_COMPUTE_CAPABILITY = 7, 5
# The driver needs the rest for code and stacks.
_USABLE_MEMORY_FRACTION = 0.85


class CudaDevice:
    """The `Device` of the first GPU in `CUDA_VISIBLE_DEVICES`. One thread may use it at a time.

    Raises `InputError` if there is no driver or no suitable GPU.
    """

    def __init__(self) -> None:
        try:
            (status,) = driver.cuInit(0)
        except RuntimeError, pathfinder.DynamicLibNotFoundError:
            raise InputError(
                "--device cuda: the NVIDIA driver is not installed, since libcuda was not found. "
                "Install it, or use --device cpu."
            ) from None
        if status:
            raise InputError(
                f"--device cuda: the NVIDIA driver found no usable GPU ({status.name}). Check "
                "nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
            )
        handle, attributes = _unwrap_result(driver.cuDeviceGet(0)), driver.CUdevice_attribute
        self.name = _unwrap_result(driver.cuDeviceGetName(256, handle)).partition(b"\0")[0].decode()
        major, minor = (
            _unwrap_result(driver.cuDeviceGetAttribute(attribute, handle))
            for attribute in (
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            )
        )
        if (major, minor) < _MIN_COMPUTE_CAPABILITY:
            raise InputError(
                f"--device cuda: the compute capability of the {self.name} must be at least 7.5; "
                f"got {major}.{minor}. Use another GPU, or --device cpu."
            )
        self._context = _unwrap_result(driver.cuDevicePrimaryCtxRetain(handle))
        self._functions: dict[Kernel, Any] = {}
        self._address = self._reserved_bytes = 0
        self._words = ctypes.create_string_buffer(_ARGUMENT_FORMAT.size)
        self._word_pointer = ctypes.c_void_p(ctypes.addressof(self._words))

    def measure_available_bytes(self) -> int:
        """Return the most memory that `reserve_memory` can provide."""
        self._bind_context()
        free_bytes, _ = _unwrap_result(driver.cuMemGetInfo())
        return int(_USABLE_MEMORY_FRACTION * (free_bytes + self._reserved_bytes))

    def reserve_memory(self, byte_count: int) -> int:
        """Return the address of `byte_count` uninitialised bytes, which replace earlier ones."""
        self._bind_context()
        if byte_count > self._reserved_bytes:
            if self._reserved_bytes:
                self._reserved_bytes = 0
                _unwrap_result(driver.cuMemFree(self._address))
            self._address = int(_unwrap_result(driver.cuMemAlloc(byte_count)))
            self._reserved_bytes = byte_count
        return self._address

    def clear_memory(self, address: int, byte_count: int) -> None:
        """Set `byte_count` bytes from `address` to zero."""
        _unwrap_result(driver.cuMemsetD8(address, 0, byte_count))

    def upload_array(self, address: int, array: np.ndarray[Any, Any]) -> None:
        """Copy the contiguous `array` to `address`."""
        _unwrap_result(driver.cuMemcpyHtoD(address, array.ctypes.data, array.nbytes))

    def download_array(self, address: int, array: np.ndarray[Any, Any]) -> None:
        """Fill the contiguous `array` from `address`, once earlier launches have finished."""
        _unwrap_result(driver.cuMemcpyDtoH(array.ctypes.data, address, array.nbytes))

    def launch_kernel(self, kernel: Kernel, batch: FilterBatch, item_count: int) -> None:
        """Run `kernel` for each filter of `batch` and each of `item_count` items."""
        function = self._functions.get(kernel) or self._load_kernel(kernel)
        _ARGUMENT_FORMAT.pack_into(self._words, 0, item_count, *batch)
        block_size = min(item_count + -item_count % _WARP_SIZE, MAX_BLOCK_SIZE)
        grid = -(-item_count // block_size), batch.filter_count, 1
        arguments = ctypes.addressof(self._word_pointer)
        _unwrap_result(driver.cuLaunchKernel(function, *grid, block_size, 1, 1, 0, 0, arguments, 0))

    def _load_kernel(self, kernel: Kernel) -> Any:
        """Compile `kernel` if it is not cached, and return the driver's handle of it."""
        ptx = get_ptx(kernel) + b"\0"
        module = _unwrap_result(driver.cuModuleLoadData(ptx))
        function = _unwrap_result(driver.cuModuleGetFunction(module, ENTRY_NAME.encode()))
        self._functions[kernel] = function
        return function

    def _bind_context(self) -> None:
        """Make the GPU's context current on the calling thread."""
        _unwrap_result(driver.cuCtxSetCurrent(self._context))


def _unwrap_result(result: tuple[Any, ...]) -> Any:
    """Return the outputs of a driver call, or raise `InputError` if its status is an error."""
    status, *outputs = result
    if status:
        raise InputError(
            f"--device cuda: the NVIDIA driver reported {status.name}. Check with nvidia-smi that "
            "the GPU is working and has free memory, or use --device cpu."
        )
    return outputs[0] if len(outputs) == 1 else outputs
