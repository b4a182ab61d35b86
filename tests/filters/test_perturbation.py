"""IF2's random walk has the stated covariance, and its table matches the exact transform."""

import numpy as np
import pytest

from polyfilter.compiler.stages import use_threads
from polyfilter.filters.perturbation import ParameterRandomWalk, perturb
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.transform_table import tabulate_transform
from polyfilter.parameters.transforms import PriorTransform

PRIORS = (
    Prior("uniform", (0, 1e6)),
    Prior("log_uniform", (1e-8, 1e4)),
    Prior("normal", (3, 1e3)),
    Prior("log_normal", (0, 3)),
    Prior("beta", (0.5, 20)),
    Prior("gamma", (2, 5)),
    Prior("exponential", (0.1,)),
)
COUNT, TRANSFORM = len(PRIORS), PriorTransform(PRIORS)
ROOT = 0.1 * np.tril(np.random.default_rng(1).normal(size=(COUNT, COUNT)))


def run_walk(unconstrained, is_restart, root=ROOT):
    """Return the unconstrained and constrained rows after a step. The last is an initial value."""
    is_initial, rows = np.arange(COUNT) == COUNT - 1, np.arange(COUNT)
    tables = np.array([tabulate_transform(prior) for prior in PRIORS])
    limits, step_root = TRANSFORM.unconstrained_limits, 0.5 * root * ~is_initial[:, None]
    walk = ParameterRandomWalk(rows, rows + COUNT, limits, tables, is_initial, root, step_root)
    particles = np.vstack([unconstrained, np.zeros_like(unconstrained)])
    perturb(5, particles, walk, np.array([float(is_restart)]))
    return particles[:COUNT], particles[COUNT:]


@pytest.mark.parametrize("is_restart", [True, False])
def test_steps_have_the_covariance_and_are_independent_between_particles(is_restart):
    size = 100_003
    steps, _ = run_walk(np.zeros((COUNT, size)), is_restart)
    root = ROOT if is_restart else 0.5 * np.vstack([ROOT[:-1], np.zeros(COUNT)])
    expected, sds = root @ root.T, np.linalg.norm(root, axis=1)
    tolerance = 4.5 * np.outer(sds, sds) * np.sqrt(2 / size)
    assert (abs(steps @ steps.T / size - expected) <= tolerance).all()
    for lag in 1, 32, 128, 512:
        assert (abs(steps[:, lag:] @ steps[:, :-lag].T / size) <= tolerance).all()


def test_constrained_values_match_the_exact_transform():
    arguments = np.tile(np.linspace(-45, 45, 20_011), (COUNT, 1))
    unconstrained, constrained = run_walk(arguments, True, np.zeros_like(ROOT))
    limits = TRANSFORM.unconstrained_limits[:, None]
    np.testing.assert_array_equal(unconstrained, np.clip(arguments, -limits, limits))
    is_plausible = (abs(unconstrained) < 6) | np.isinf(limits)
    expected = TRANSFORM.to_constrained(unconstrained)
    np.testing.assert_allclose(constrained[is_plausible], expected[is_plausible], rtol=3e-4)
    for prior, values in zip(PRIORS, constrained, strict=True):
        assert prior.support[0] <= values.min() <= values.max() <= prior.support[1]
        assert (np.diff(values) >= 0).all()


def test_threads_do_not_change_the_steps():
    expected = run_walk(np.zeros((COUNT, 3_001)), True)
    with use_threads(2):
        np.testing.assert_array_equal(run_walk(np.zeros((COUNT, 3_001)), True), expected)
