"""The stage that copies ancestors."""

import numpy as np
import pytest

from polyfilter.compiler.stages import use_threads
from polyfilter.filters import resamplers


@pytest.mark.parametrize("transient_rows", [(0, 0), (2, 3), (1, 5)])
@pytest.mark.parametrize("thread_count", [1, 2])
def test_select_copies_every_row_that_is_not_transient(transient_rows, thread_count):
    generator = np.random.default_rng(1)
    particles, ancestors = (
        generator.random((7, 1_500)),
        np.sort(generator.integers(0, 1_500, 1_500)),
    )
    rows = [row for row in range(7) if row not in range(*transient_rows)]
    expected = particles[rows][:, ancestors]
    with use_threads(thread_count):
        selected, _ = resamplers.select(
            particles, np.empty_like(particles), ancestors, transient_rows
        )
    np.testing.assert_array_equal(selected[rows], expected)
