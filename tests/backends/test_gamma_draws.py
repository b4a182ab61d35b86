import numpy as np
import pytest

from polyfilter.backends.cpu.continuous_samplers import draw_gamma_block
from polyfilter.backends.cpu.gamma_draws import is_outside_squeeze
from polyfilter.compiler import BLOCK_SIZE, kernel
from polyfilter.random.continuous import draw_boosted_gamma


@kernel
def draw_scalar_gamma_variates(key, shape):
    out = np.empty(len(shape))
    for index in range(len(shape)):
        variate, log_correction = draw_boosted_gamma(key, index, shape[index])
        out[index] = variate * np.exp(log_correction)
    return out


@pytest.mark.parametrize("shapes", [0.355, 1, 40, np.geomspace(0.05, 1e9, BLOCK_SIZE)])
def test_block_draws_equal_scalar_rejection_rounds(shapes):
    shape, out = np.full(BLOCK_SIZE, shapes, float), np.empty(BLOCK_SIZE)
    for key in range(100):
        draw_gamma_block(key, 0, out, shape, np.ones(BLOCK_SIZE))
        np.testing.assert_allclose(out, draw_scalar_gamma_variates(key, shape), rtol=1e-3)


@pytest.mark.parametrize("centre", [2 / 3, 3.0, 100.0])
def test_squeeze_accepts_only_what_the_full_test_accepts(centre):
    for z in np.linspace(-6, 6, 241):
        step = z / np.sqrt(9 * centre)
        cube = (1 + step) ** 3
        probability = np.exp(z * z / 2 + centre * (1 - cube + np.log(cube))) if cube > 0 else 0
        rejecting_bits = np.uint32(min(int(probability * 2**32), 2**32 - 1))
        assert is_outside_squeeze(rejecting_bits.view(np.int32), step, centre), z
