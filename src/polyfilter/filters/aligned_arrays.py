"""Arrays aligned to a cache line. A vector access that spans two lines takes twice as long."""

import math
from typing import Any

import numpy as np

from polyfilter.compiler import kernel

_CACHE_LINE_BYTES = 64


@kernel
def _align_buffer(buffer: Any) -> Any:
    """Return the aligned part of the uint8 array `buffer`, which is one cache line shorter."""
    offset = -np.int64(buffer.ctypes.data) % _CACHE_LINE_BYTES
    return buffer[offset : offset + len(buffer) - _CACHE_LINE_BYTES]


@kernel
def _allocate_bytes(byte_count: int) -> Any:
    """Return an aligned, uninitialised uint8 array (byte_count,)."""
    return _align_buffer(np.empty(byte_count + _CACHE_LINE_BYTES, np.uint8))


@kernel
def allocate_floats(size: int) -> Any:
    """Return an aligned, uninitialised float64 array (size,)."""
    return _allocate_bytes(8 * size).view(np.float64)


@kernel
def allocate_words(size: int) -> Any:
    """Return an aligned, uninitialised uint64 array (size,)."""
    return _allocate_bytes(8 * size).view(np.uint64)


def allocate_zeros(shape: tuple[int, ...], dtype: Any) -> Any:
    """Return an aligned array of zeros with `shape` and `dtype`.

    NumPy allocates it, because unlike Numba it asks the system for huge pages for a large array.
    """
    buffer = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + _CACHE_LINE_BYTES, np.uint8)
    return _align_buffer(buffer).view(dtype).reshape(shape)
