"""The transform to constrained values as a table, for kernels that apply it to every particle.

Linear interpolation is monotonic, stays in the prior's support, and costs the same for every
prior. Its error is far below the size of a random walk's step.
"""

from functools import lru_cache

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.compiler import inline_leaf
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.transforms import PriorTransform

KNOT_COUNT = 8193
# A transform without limits is linear, so a table of any width extrapolates it exactly.
_MAX_TABLE_LIMIT = 30.0


@lru_cache(maxsize=256)
def tabulate_transform(prior: Prior) -> FloatArray:
    """Return the constrained values (`KNOT_COUNT`,) of `prior` at evenly spaced arguments."""
    transform = PriorTransform((prior,))
    limit = min(transform.unconstrained_limits[0], _MAX_TABLE_LIMIT)
    return np.ravel(transform.to_constrained(np.linspace(-limit, limit, KNOT_COUNT)[None]))


@lru_cache(maxsize=16)
def tabulate_transforms(priors: tuple[Prior, ...]) -> FloatArray:
    """Return the tables of `priors` as one cached array (priors, `KNOT_COUNT`)."""
    return np.reshape(list(map(tabulate_transform, priors)), (len(priors), KNOT_COUNT))


@inline_leaf
def interpolate_transform(table: FloatArray, limit: float, unconstrained: float) -> float:
    """Return the value in a prior's `table` at `unconstrained`, which is within ±`limit`."""
    middle = KNOT_COUNT // 2
    position = unconstrained * (middle / min(limit, _MAX_TABLE_LIMIT)) + middle
    knot = np.int32(min(max(position, 0.0), KNOT_COUNT - 2.0))
    low, high = table[np.uint32(knot)], table[np.uint32(knot + 1)]
    value: float = low + (position - knot) * (high - low)
    return value
