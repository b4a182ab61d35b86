"""The layout of a population of parameter particles, as the filters' field `particles`.

A column holds a position, and then the rows that are named here. A particle's origin is the number
of its initial ancestor, whose descendants stay adjacent.
"""

import numpy as np

from polyfilter.arrays import FloatArray, IntArray

LOG_REFERENCE_ROW, LOG_RATIO_ROW, KEY_ROW, ORIGIN_ROW = range(-4, 0)
POSITION_ROWS = slice(LOG_REFERENCE_ROW)


def build_particles(
    positions: FloatArray,
    densities: tuple[FloatArray, FloatArray],
    keys: IntArray,
    origins: FloatArray,
) -> FloatArray:
    """Return the columns for `positions` (n, unknowns), whose key row has the bits of `keys`."""
    return np.vstack([positions.T, *densities, keys.astype(np.int64).view(np.float64), origins])


def get_keys(particles: FloatArray) -> IntArray:
    """Return the key of the filter of each of `particles`."""
    return np.array(particles[KEY_ROW]).view(np.int64)
