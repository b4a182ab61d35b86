"""Generated derivatives agree with finite differences, for each operation and for whole models."""

import inspect
import pickle

import numpy as np
import pandas as pd
import pytest
from codegen.ir_evaluator import evaluate_section
from scipy import special, stats

import polyfilter
from polyfilter.api.sources import load_data, load_family
from polyfilter.codegen.derivative_rules import DERIVATIVE_RULES
from polyfilter.codegen.differentiation import differentiate_section
from polyfilter.codegen.ir import Variable
from polyfilter.codegen.operations import Opcode
from polyfilter.codegen.section_builder import SectionBuilder
from polyfilter.continuous.exact_likelihood import AdjointLikelihood, DifferencedLikelihood
from polyfilter.protocols.options import FilterOptions

# Integers stand for arguments that are not differentiated for.
GENERIC_ARGUMENTS = [(0.3, 0.8, 1.7), (0.9, 0.4, 0.6), (0.7, 0.2, 0.9)]
SPECIAL_ARGUMENTS = {
    "BETA_BINOMIAL": [(3, 9, 1.5, 2.5), (0, 4, 30.0, 0.2)],
    "BINOMIAL": [(3, 9, 0.4), (0, 5, 0.1)],
    "POISSON": [(4, 2.5), (0, 0.3)],
    "NEGATIVE_BINOMIAL": [(4, 2.5, 0.7), (0, 30.0, 50.0)],
    "ROUNDED_NORMAL": [(4, 2.5, 1.3), (0, 1.0, 2.0)],
    "UNIFORM": [(1, 0.2, 1.7)],
    "SELECT": [(0, 0.2, 1.7), (2, 0.2, 1.7)],
    "SNAP": [(0.3, 2, 0)],
    "TIME_MODULO": [(2.9, 0.8, 0)],
    "POWER": [(0.3, 1.7), (-1.5, 3)],
}
# These pass on a rounding error or its correction, which has no derivative to check.
ROUNDING_OPCODES = {Opcode.TIME_TOLERANCE, Opcode.FINISH_POWER}
TAIL_OPCODES = [opcode for opcode in Opcode if opcode.name.endswith(("LOG_CDF", "LOG_SF"))]


def differentiate_operation(opcode, arguments):
    """Return the generated derivative of `opcode` in each argument that is a float, by index."""
    inputs = [Variable(index, f"x{index}") for index in range(len(arguments))]
    output, builder = Variable(10, "y"), SectionBuilder()
    builder.store_variable(output, builder.emit_operation(opcode, *inputs))
    active = [variable for variable in inputs if isinstance(arguments[variable.index], float)]
    adjoints = {value: Variable(20 + value.index, "adjoint") for value in (*active, output)}
    section = differentiate_section(builder.build_section("operation"), adjoints)
    values = dict(zip(inputs, arguments, strict=True)) | dict.fromkeys(adjoints.values(), 0.0)
    stores = evaluate_section(section, values | {adjoints[output]: 1.0}, 1)[0]
    return {value.index: stores.get(adjoints[value], [0.0])[0] for value in active}


@pytest.mark.parametrize(
    "opcode",
    [
        *(
            opcode
            for opcode in sorted(DERIVATIVE_RULES, key=str)
            if opcode not in {*ROUNDING_OPCODES, *TAIL_OPCODES}
        ),
        *(pytest.param(opcode, marks=pytest.mark.slow) for opcode in TAIL_OPCODES),
    ],
    ids=str,
)
def test_operation_derivative_matches_finite_difference(opcode):
    function = inspect.unwrap(opcode.function)
    for arguments in SPECIAL_ARGUMENTS.get(opcode.name.split("_LOG_")[0], GENERIC_ARGUMENTS):
        point = np.array(arguments[: opcode.arity], float)
        for index, actual in differentiate_operation(opcode, arguments[: opcode.arity]).items():
            shift = 1e-5 * np.eye(len(point))[index]
            expected = (function(*(point + shift)) - function(*(point - shift))) / 2e-5
            assert actual == pytest.approx(expected, rel=1e-6, abs=1e-8), (arguments, index)


def test_digamma_matches_scipy():
    points = [1e-8, 0.3, 1.0, 11.9, 12.0, 1e9]
    actual = [Opcode.DIGAMMA.function(point) for point in points]
    np.testing.assert_allclose(actual, special.digamma(points), rtol=1e-13)


EPIDEMIC = """
[time]
start = 0
step = 0.25
[parameters]
contact = { prior = "log_normal(0, 0.3)", per_series = true }
recovery = { prior = "gamma(10, 0.05)" }
death = { prior = "exponential(20)" }
reported = { prior = "beta(5, 5)" }
size = { prior = "log_uniform(5, 50)" }
unused = { prior = "normal(0, 1)" }
[lookups]
caution = [[0, 1], [20, 0.8], [500, 0.3]]
[stocks]
S = 1000
I = { prior = "uniform(2, 20)" }
D = 0
earlier = 0
[variables]
force = "contact * lookup(caution, I) * I^0.98 / 1000 * (1 + 0.2 * sin(t))"
[updates]
earlier = "I"
[flows]
infection = { from = "S", to = "I", rate = "force * S" }
recoveries = { from = "I", rate = "recovery * I" }
deaths = { from = "I", to = "D", rate = "death * earlier + sqrt(0 * I)" }
[observations]
cases = "negative_binomial(reported * infection, size)"
dead = "normal(D, 1 + 0.1 * D)"
ill = "student_t(size, I, 3)"
"""


def build_likelihood(path, data):
    family = load_family(path)
    return family.bind_data(load_data(family, data), {}, FilterOptions()).build_likelihood()


@pytest.fixture
def epidemic(tmp_path):
    (path := tmp_path / "model.toml").write_text(EPIDEMIC)
    data = polyfilter.simulate(path, steps=8, series=2, seed=1).data.astype({"dead": object})
    data.loc[[2, 3, 11], "cases"] = np.nan
    data.loc[4, "dead"] = "<3"
    return build_likelihood(path, data)


def test_adjoint_matches_filter_and_finite_differences(epidemic):
    adjoint, differenced = AdjointLikelihood(epidemic), DifferencedLikelihood(epidemic)
    assert adjoint.is_continuous
    for point in np.random.default_rng(1).normal(size=(3, len(epidemic.names))):
        value, gradient = adjoint.compute_gradient(point)
        assert value == pytest.approx(epidemic(epidemic.transform.to_constrained(point), 0), 1e-12)
        expected = differenced.compute_gradient(point)[1]
        np.testing.assert_allclose(gradient, expected, rtol=1e-6, atol=1e-6)
        assert np.count_nonzero(gradient) == len(point) - 1
        # Equal bits would mean that the adjoint had fallen back to differences.
        assert not np.array_equal(
            gradient, DifferencedLikelihood.compute_gradient(adjoint, point)[1]
        )


def test_fused_adjoint_gives_same_bits(epidemic):
    adjoint = AdjointLikelihood(epidemic)
    fused = adjoint.prepare_gradients(10**9)
    assert fused is not adjoint
    assert adjoint.prepare_gradients(1) is adjoint
    for point in np.random.default_rng(2).normal(size=(3, len(epidemic.names))):
        np.testing.assert_equal(fused.compute_gradient(point), adjoint.compute_gradient(point))


def test_adjoint_of_adaptive_solver_matches_closed_form(tmp_path):
    """Logistic growth that stops at time 4.3, seen as a level and as a flow total."""
    (path := tmp_path / "model.toml").write_text(
        '[time]\nstart = 0\n[parameters]\nr = { prior = "normal(1.5, 0.2)" }\n'
        'k = { prior = "normal(100, 5)" }\n[stocks]\nx = { prior = "normal(3, 0.5)" }\n[flows]\n'
        'growth = { to = "x", rate = "r * x * (1 - x / k) * (t < 4.3)" }\n[observations]\n'
        'level = "normal(x, 5)"\nchange = "normal(growth, 5)"\n'
    )
    data = pd.DataFrame({"time": [2, 4, 6], "level": [35, 90, 99], "change": [30, 50, 4]})
    likelihood = build_likelihood(path, data)
    assert likelihood.problem.bound.system.is_adaptive

    def compute_expected(point):
        r, k, first = likelihood.transform.to_constrained(point)
        x = k / (1 + (k / first - 1) * np.exp(-r * np.array([0, 2, 4, 4.3])))
        means = np.column_stack([x[1:], np.diff(x)])
        return stats.norm.logpdf(data[["level", "change"]], means, 5).sum()

    point = np.array([0.5, -1.0, 0.3])
    value, gradient = AdjointLikelihood(likelihood).compute_gradient(point)
    assert value == pytest.approx(compute_expected(point), abs=1e-5)
    shifts = 1e-5 * np.eye(3)
    expected = [(compute_expected(point + h) - compute_expected(point - h)) / 2e-5 for h in shifts]
    np.testing.assert_allclose(gradient, expected, rtol=1e-5)


def test_pickled_adjoint_gives_same_gradient(epidemic):
    adjoint = AdjointLikelihood(epidemic)
    expected = adjoint.compute_gradient(adjoint.start)[1]
    actual = pickle.loads(pickle.dumps(adjoint)).compute_gradient(adjoint.start)[1]
    np.testing.assert_array_equal(actual, expected)


def build_line(tmp_path, rate):
    (path := tmp_path / "model.toml").write_text(
        '[time]\nstart = 0\nstep = 1\n[parameters]\nk = { prior = "normal(0, 1)" }\n'
        f'[stocks]\nx = 1\n[flows]\nrise = {{ to = "x", rate = "{rate}" }}\n'
        '[observations]\ny = "poisson(x)"\n'
    )
    return AdjointLikelihood(build_likelihood(path, pd.DataFrame({"time": [1, 3], "y": [1, 4]})))


@pytest.mark.parametrize("gradient_count", [1, 10**9])
def test_adjoint_returns_minus_infinity_after_domain_error(tmp_path, gradient_count):
    likelihood = build_line(tmp_path, "k * abs(k) / sqrt(x)").prepare_gradients(gradient_count)
    value, gradient = likelihood.compute_gradient(np.array([-2.0]))
    assert (value, gradient.tolist()) == (-np.inf, [0.0])


@pytest.mark.parametrize(
    ("rate", "expected"),
    [("where(t > 2, k, 0)", True), ("where(t > k, 1, 0)", False), ("k * (x < 3)", False)],
)
def test_is_continuous_detects_jumps_that_depend_on_unknowns(tmp_path, rate, expected):
    assert build_line(tmp_path, rate).is_continuous is expected
