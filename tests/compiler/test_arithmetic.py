import math

import numpy as np
import pytest

from polyfilter.compiler import BLOCK_SIZE, kernel, lanes, share
from polyfilter.compiler.elementary import exp, log

UNIFORM_DRAWS = np.random.default_rng(0).random(200_000)
allocate_scratch = lanes.make_stack_allocator(16, "float64")


@kernel
def compute_exps(values):
    result = np.empty(len(values))
    for index in range(len(values)):
        result[index] = exp(values[index])
    return result


@kernel
def compute_logs(values):
    result = np.empty(len(values))
    for index in range(len(values)):
        result[index] = log(values[index])
    return result


@kernel
def apply_float_operations(values, out):
    left, right = lanes.load_vector(values, 1), lanes.load_vector(values, 9)
    lanes.store_vector(out, 0, (left + right) * 3 - right / left)
    lanes.store_vector(out, 8, lanes.multiply_add(left, right, lanes.broadcast_scalar(2)))
    lanes.store_vector(out, 16, lanes.compute_lanewise_max(left, right))
    lanes.store_vector(
        out, 24, lanes.select_where_below(left, right, left, lanes.broadcast_scalar(0.5))
    )
    return lanes.reduce_sum(left), lanes.reduce_max(left), lanes.count_lanes_below(left, right)


@kernel
def apply_word_operations(words, out):
    left, right = lanes.load_vector(words, 0), lanes.load_vector(words, 8)
    lanes.store_vector(out, 0, (left + right) * right)
    lanes.store_vector(out, 8, ((left >> np.uint64(7)) ^ right) | ((left << np.uint64(9)) & right))
    return lanes.compute_nonzero_mask(left)


@kernel
def sum_via_stack_arrays(values):
    first, second = allocate_scratch(), allocate_scratch()
    for index in range(16):
        first[index], second[index] = values[index], 2 * values[index]
    return lanes.reduce_sum(lanes.load_vector(first, 8) + lanes.load_vector(second, 0))


@pytest.mark.parametrize(
    ("function", "reference", "values"),
    [
        (compute_exps, np.exp, -708 + 1417.78 * UNIFORM_DRAWS),
        (compute_exps, np.exp, 2 * UNIFORM_DRAWS - 1),
        (compute_logs, np.log, np.exp(-708 + 1417.78 * UNIFORM_DRAWS)),
        (compute_logs, np.log, 0.5 + 1.5 * UNIFORM_DRAWS),
        (compute_logs, np.log, 1 + 1e-9 * (UNIFORM_DRAWS - 0.5)),
    ],
    ids=["exp", "exp near 0", "log", "log near 1", "log very near 1"],
)
def test_exp_and_log_are_accurate_to_two_ulp(function, reference, values):
    exact = reference(values.astype(np.longdouble))
    assert (np.abs(function(values) - exact) <= 2 * np.spacing(np.abs(exact).astype(float))).all()


def test_exp_and_log_handle_range_limits_and_non_finite_values():
    inf, nan = math.inf, math.nan
    np.testing.assert_array_equal(
        compute_exps(np.array([0, -inf, -1e300, -709, 710, 1e300, inf, nan])),
        [1, 0, 0, 0, inf, inf, inf, nan],
    )
    np.testing.assert_array_equal(
        compute_logs(np.array([1, 0, -0.0, 5e-324, -1, -inf, inf, nan])),
        [0, -inf, -inf, -inf, nan, nan, inf, nan],
    )


def test_float_vector_operations_match_numpy():
    out = np.empty((4, 8))
    for values in UNIFORM_DRAWS[:340].reshape(-1, 17) - 0.5:
        left, right = values[1:9], values[9:]
        total, maximum, below_count = apply_float_operations(values, out)
        np.testing.assert_array_equal(out[0], (left + right) * 3 - right / left)
        np.testing.assert_allclose(out[1], left * right + 2, rtol=1e-15)
        np.testing.assert_array_equal(out[2], np.maximum(left, right))
        np.testing.assert_array_equal(out[3], np.where(left < right, left, 0.5))
        assert total == pytest.approx(left.sum(), abs=1e-15)
        assert (maximum, below_count) == (left.max(), (left < right).sum())


def test_lanewise_max_ignores_nan_in_right_operand():
    out = np.empty((4, 8))
    apply_float_operations(np.array([1.0] * 9 + [math.nan] * 8), out)
    assert (out[2] == 1).all()


def test_word_vector_operations_wrap_and_shift_unsigned():
    words = np.random.default_rng(1).integers(2**64, size=(2, 8), dtype=np.uint64)
    (left, right), out = words, np.empty_like(words)
    apply_word_operations(words, out)
    np.testing.assert_array_equal(out[0], (left + right) * right)
    np.testing.assert_array_equal(out[1], ((left >> 7) ^ right) | ((left << 9) & right))


def test_nonzero_mask_covers_exactly_eight_lanes():
    out = np.empty(16, np.uint64)
    masks = [apply_word_operations(words, out) for words in np.eye(16, dtype=np.uint64) << 63]
    assert masks == [1 << lane for lane in range(8)] + [0] * 8


@kernel
def apply_cross_lane_operations(values, count, out):
    loaded = lanes.load_masked(values, 0, count)
    lanes.store_masked(out, 0, lanes.compute_prefix_sums(loaded), count)
    lanes.store_vector(out, 8, loaded)
    return lanes.find_first_lane_above(loaded, lanes.broadcast_scalar(5))


@pytest.mark.parametrize("count", [-1, 0, 1, 5, 8, 20])
def test_masked_operations_access_only_first_count_elements(count):
    values, out = np.array([3.0, 1, 4, 1, 9, 2, 6, 5]), np.full(16, -1.0)
    is_selected = np.arange(8) < count
    assert apply_cross_lane_operations(values, count, out) == 4 * (count > 4)
    np.testing.assert_array_equal(out[:8], np.where(is_selected, values.cumsum(), -1))
    np.testing.assert_array_equal(out[8:], values * is_selected)


def test_stack_arrays_do_not_overlap():
    assert sum_via_stack_arrays(np.arange(16.0)) == sum(range(8, 16)) + 2 * sum(range(8))


@pytest.mark.parametrize("parts", [1, 2, 7])
def test_share_partitions_items_at_block_boundaries(parts):
    for item_count in (0, 1, BLOCK_SIZE - 1, BLOCK_SIZE, BLOCK_SIZE + 1, 10 * BLOCK_SIZE + 3):
        shares = [share(part, parts, item_count) for part in range(parts)]
        assert [item for bounds in shares for item in range(*bounds)] == list(range(item_count))
        assert all(start % BLOCK_SIZE == 0 for start, _ in shares)
