"""The parameter random walk that turns a filter into a pass of iterated filtering (IF2)."""

from typing import NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import BoolArray, FloatArray, IntArray
from polyfilter.backends.cpu.normal_draws import draw_standard_normal_block
from polyfilter.compiler import BLOCK_SIZE, lanes, leaf, parallel_stage, share
from polyfilter.compiler.lanes import LANE_COUNT
from polyfilter.filters.fields import FIELDS, OBSERVATIONS, RESTART
from polyfilter.parameters.transform_table import interpolate_transform
from polyfilter.random.streams import split

# The noise of this many particles, for a few dozen parameters, stays in the L1 cache.
_TILE_SIZE = 128
_allocate_tile = lanes.make_stack_allocator(_TILE_SIZE, "float64")


class ParameterRandomWalk(NamedTuple):
    """The random walk of parameters that are stored in rows of the particles, by parameter.

    The walk updates `unconstrained_rows` within `limits`, and the model reads `constrained_rows`,
    which follow by `tables` from `tabulate_transform`. The covariance of a step has the square
    root `initial_covariance_root` at a restart, and `step_covariance_root` at other rows. A
    parameter that `is_initial` affects only the initial state, and is skipped at other rows.
    """

    unconstrained_rows: IntArray
    constrained_rows: IntArray
    limits: FloatArray
    tables: FloatArray
    is_initial: BoolArray
    initial_covariance_root: FloatArray
    step_covariance_root: FloatArray


@leaf
def _combine_noise(weights: FloatArray, noise: FloatArray, steps: FloatArray) -> None:
    """Fill the tile `steps` with the sum of the consecutive tiles of `noise`, under `weights`."""
    for start in range(0, _TILE_SIZE, 4 * LANE_COUNT):
        # Four independent sums hide the latency of each.
        sum0 = sum1 = sum2 = sum3 = lanes.broadcast_scalar(0.0)
        for index in range(len(weights)):
            weight, offset = lanes.broadcast_scalar(weights[index]), index * _TILE_SIZE + start
            sum0 = lanes.multiply_add(weight, lanes.load_vector(noise, offset), sum0)
            sum1 = lanes.multiply_add(weight, lanes.load_vector(noise, offset + LANE_COUNT), sum1)
            offset += 2 * LANE_COUNT
            sum2 = lanes.multiply_add(weight, lanes.load_vector(noise, offset), sum2)
            sum3 = lanes.multiply_add(weight, lanes.load_vector(noise, offset + LANE_COUNT), sum3)
        lanes.store_vector(steps, start, sum0)
        lanes.store_vector(steps, start + LANE_COUNT, sum1)
        lanes.store_vector(steps, start + 2 * LANE_COUNT, sum2)
        lanes.store_vector(steps, start + 3 * LANE_COUNT, sum3)


@leaf
def _perturb_tile(
    particles: FloatArray,
    start: int,
    walk: ParameterRandomWalk,
    is_restart: bool,
    bands: IntArray,
    noise: FloatArray,
) -> None:
    """Move the tile of particles from `start`, by the `bands` of the root times the `noise`."""
    root = walk.initial_covariance_root if is_restart else walk.step_covariance_root
    values, stop = _allocate_tile(), start + _TILE_SIZE
    for parameter in range(len(root)):
        if walk.is_initial[parameter] and not is_restart:
            continue
        first, last = bands[parameter, 0], bands[parameter, 1]
        _combine_noise(root[parameter, first:last], noise[first * _TILE_SIZE :], values)
        unconstrained = particles[walk.unconstrained_rows[parameter], start:stop]
        constrained = particles[walk.constrained_rows[parameter], start:stop]
        limit, table = walk.limits[parameter], walk.tables[parameter]
        for lane in range(len(unconstrained)):
            unconstrained[lane] = min(max(unconstrained[lane] + values[lane], -limit), limit)
        for lane in range(len(unconstrained)):
            values[lane] = interpolate_transform(table, limit, unconstrained[lane])
        for lane in range(len(unconstrained)):
            constrained[lane] = values[lane]


@parallel_stage
def perturb(
    part: int,
    parts: int,
    key: int,
    particles: FloatArray,
    walk: ParameterRandomWalk,
    row: FloatArray,
) -> int:
    """Apply one step of `walk` to each particle's parameters, and return the next key."""
    is_restart = row[RESTART] != 0.0
    root = walk.initial_covariance_root if is_restart else walk.step_covariance_root
    # The start and stop of each row's nonzero entries.
    bands, noise_count = np.zeros((len(root), 2), np.int64), 0
    for parameter in range(len(root)):
        for index in range(len(root)):
            if root[parameter, index]:
                bands[parameter, 0] = bands[parameter, 0] if bands[parameter, 1] else index
                bands[parameter, 1], noise_count = index + 1, max(noise_count, index + 1)
    noise = np.empty(noise_count * _TILE_SIZE)
    part_start, part_stop = share(part, parts, particles.shape[1])
    for start in range(part_start, part_stop, _TILE_SIZE):
        for offset in range(0, len(noise), BLOCK_SIZE):
            block = noise[offset : offset + BLOCK_SIZE]
            draw_standard_normal_block(split(key, 1), start * noise_count + offset, block)
        _perturb_tile(particles, start, walk, is_restart, bands, noise)
    return split(key, 0)


@poly.cache_on_lens
def add_parameter_perturbation(propagate: poly.Lens) -> poly.Lens:
    """Return `propagate` preceded by a random-walk step on each particle's parameters (IF2).

    It needs the state field `walk`.
    """
    fields = FIELDS | {"walk": poly.Named("Q")}
    return poly.sequence(poly.box(perturb, fields, "key", takes=("row", OBSERVATIONS)), propagate)
