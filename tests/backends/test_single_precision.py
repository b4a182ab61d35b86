import numpy as np

from polyfilter.backends.cpu.single_precision import compute_single_exp, compute_single_log
from polyfilter.compiler import kernel


@kernel
def compute_logs_and_exponentials(positive_values, exponents):
    logs, exponentials = np.empty(len(exponents)), np.empty(len(exponents))
    for index in range(len(exponents)):
        logs[index] = compute_single_log(positive_values[index])
        exponentials[index] = compute_single_exp(exponents[index])
    return logs, exponentials


def test_single_log_and_exp_meet_their_error_bounds():
    values = np.float32([*np.geomspace(1e-30, 1e30, 50_000), *np.linspace(0.5, 2, 50_000)])
    exponents = np.float32(np.linspace(-86, 86, len(values)))
    logs, exponentials = compute_logs_and_exponentials(values, exponents)
    np.testing.assert_allclose(logs, np.log(np.float64(values)), rtol=3e-7)
    relative_errors = np.abs(exponentials / np.exp(np.float64(exponents)) - 1)
    assert (relative_errors < 4e-7 * (1 + np.abs(exponents) / 4)).all()
