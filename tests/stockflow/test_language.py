import math
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polyfilter.codegen.expression_parser import parse_expression
from polyfilter.codegen.expressions import FunctionCall, NameReference, NumberLiteral, RandomDraw
from polyfilter.codegen.language_builtins import DISTRIBUTIONS, FUNCTIONS, OPERATORS
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.dataset import TimeSettings
from polyfilter.errors import InputError
from polyfilter.stockflow.equations import StockFlowEquations
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.datasets import create_empty_dataset

STREAMS = ("deaths", "beds")
EXPECTED_VALUES = {
    "1 + x * 3 - 8 / x / 2": 5,
    "-x^2 + 2**-1 + x^3^0": -1.5,
    "x^10 + (-x)^5 + 0^0": 993,
    "(x + 7)^0.5": 3,
    "floor((x + 47)^0.5) + floor(pow(49, half))": 14,
    "10^15 - 1e15 + (10^-2 == 0.01)": 1,
    "-7 % (x + 1) + mod(7, x)": 3,
    "(x < 2) + 2 * (x <= 2) + 4 * (x == 2) + 8 * (x != 2) + 16 * (x > 1) + 32 * (x >= 3)": 22,
    "not x > 3 and x > 1 or x > 5": 1,
    "where(x > 1, 5, log(-x)) + between(x, 2, 3)": 6,
    "min(3, x, 4) + max(x, 7) + clip(x, 3, 4)": 12,
    "floor(-x / 4) + ceil(x / 4) + round(x + 0.5) + trunc(-x / 4) + sign(-x) + abs(-x)": 3,
    "log(exp(x)) + log10(50 * x) + log2(x) + sqrt(8 * x) + expm1(log1p(x))": 11,
    "logit(expit(x)) + pow(x, 4)": 18,
    "asin(sin(1 / x)) + acos(cos(x)) + atan(tan(1 / x)) + cos(pi)": 2,
    "sinh(x) / cosh(x) / tanh(x)": 1,
    "t + dt": 1.25,
    "gamma(shape=gamma, scale=`the lambda`) + beta(b=3, a=1)": 15.25,
    "log_normal(0, x) + uniform(x, 4)": math.exp(2) + 3,
}


def bind_to_unit_interval(model):
    system = StockFlowSystem(model)
    return BoundModel(system, create_empty_dataset(system.timeline_spec, {"1": [1]}))


def test_operators_and_functions_evaluate_to_expected_values():
    model = StockFlowModel(
        parameters={"gamma": 3, "the lambda": 5},
        stocks={"x": "half * 4", "tank": "4 * x"},
        variables={
            "half": 0.5,
            **{f"case {index}": text for index, text in enumerate(EXPECTED_VALUES)},
        },
        flows={"leak": Flow("tank", rate="tank * half + t")},
        time=TimeSettings(start=0, step=0.3),
    )
    bound = bind_to_unit_interval(model)
    (simulation,) = bound.simulate_paths(bound.parameters.build_values(), 0, deterministic=True)
    values = dict(zip(bound.variables, simulation.state_paths[0, :, 0], strict=True))
    assert {
        text: values[f"case {index}"] for index, text in enumerate(EXPECTED_VALUES)
    } == pytest.approx(EXPECTED_VALUES)
    tank = 8.0
    for time in (0, 0.25, 0.5, 0.75):
        tank -= 0.25 * (tank / 2 + time)
    assert (values["tank"], values["leak"]) == pytest.approx((tank, 8 - tank))
    assert bound.system.equations.is_stochastic
    assert not StockFlowEquations(replace(model, variables={"half": 0.5})).is_stochastic


def test_hidden_draw_has_one_value_for_all_uses():
    exact = "normal(mean=`#noise`, sd=0)"
    model = StockFlowModel(
        variables={"#noise": "normal(mean=0, sd=1)", "shown": "`#noise`"},
        observations={"one": exact, "two": exact},
        time=TimeSettings(start=0, step=1),
    )
    bound = bind_to_unit_interval(model)
    (simulation,) = bound.simulate_paths(bound.parameters.build_values(), 0, 100)
    assert simulation.state_paths.std() > 0.5
    assert (simulation.observation_paths == simulation.state_paths).all()


def test_integer_stocks_stay_integer_and_non_negative():
    model = StockFlowModel(
        parameters={"trickle": 0},
        stocks={"queue": "0.07 * 100"},
        flows={
            "served": Flow("queue", arrivals=1000),
            "gave_up": Flow("queue", hazard=1),
            "joined": Flow(target="queue", rate="trickle"),
        },
        time=TimeSettings(start=0, step=0.5),
    )
    bound = bind_to_unit_interval(model)
    (simulation,) = bound.simulate_paths(bound.parameters.build_values(), 0, 100)
    queue, served, gave_up, _ = simulation.state_paths[0]
    assert (queue == 0).all()
    assert (served + gave_up == 7).all()
    with pytest.raises(ModelDomainError, match=r"queue: the value is 0.25 at time 0.5.*'joined'"):
        bound.simulate_paths(bound.parameters.build_values({"trickle": 0.5}), 0, 100)


def build_node_strategy(children):
    """Return a strategy for any operator, function or draw with arguments from `children`."""
    arities = {name: builtin.n_arguments for name, builtin in (OPERATORS | FUNCTIONS).items()}
    kinds = [(FunctionCall, name, arity) for name, arity in arities.items()]
    kinds += [(RandomDraw, name, len(builtin.arguments)) for name, builtin in DISTRIBUTIONS.items()]
    return st.sampled_from(kinds).flatmap(
        lambda kind: st.builds(kind[0], st.just(kind[1]), st.tuples(*[children] * kind[2]))
    )


@given(
    st.recursive(
        st.builds(NumberLiteral, st.floats(0, 1e300).map(abs))
        | st.builds(
            NameReference, st.sampled_from(["S", "not", "order", "a b", "β", "gamma", "2x"])
        ),
        build_node_strategy,
        max_leaves=8,
    )
)
def test_parse_expression_inverts_str(expression):
    assert parse_expression(str(expression)) == expression


@given(st.lists(st.sampled_from([*"x1.e()`,=<+-*^ '\n\0", "min(", "poisson(", "mean=", " not "])))
def test_parse_expression_raises_only_input_error(tokens):
    with suppress(InputError):
        assert isinstance(
            parse_expression("".join(tokens)),
            NumberLiteral | NameReference | FunctionCall | RandomDraw,
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(a + b", r"'\)' is missing"),
        ("a +", "ends unexpectedly"),
        ("2 a", "unexpected 'a' at character 3"),
        ("1 < a < 2", "between"),
        ("sqr(a)", "Did you mean 'sqrt'"),
        ("where(a, b)", "takes 3 arguments, not 2"),
        ("normal(mean=1, sigma=2)", r"no argument 'sigma'. Write normal\(mean=..., sd=...\)"),
        ("normal(mean=1)", "is missing argument 'sd'"),
        ("__import__('os')", "unexpected"),
        pytest.param("-" * 5000 + "a", "200 operations deep", id="deep"),
        ("1e999", "too large"),
    ],
)
def test_parse_expression_reports_cause_of_error(text, message):
    with pytest.raises(InputError, match=message):
        parse_expression(text)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"variables": {"load": "2 * death"}}, "load: 'death' is a flow"),
        ({"variables": {"load": 1, "ill": 1}}, r"'ill' already belongs to \[stocks\]"),
        ({"variables": {"load": 1, "t": 1}}, "'t' already belongs to the clock"),
        ({"stocks": {"ill": "everyone", "well": 0}}, r"circular \(.*ill -> everyone"),
        (
            {"flows": {"death": Flow("il", hazard=1)}},
            "'il' is not a valid stock. Did you mean 'ill'",
        ),
        ({"flows": {"death": Flow(target="ill", hazard=1)}}, "a hazard needs a source stock"),
        ({"flows": {"death": Flow("ill", hazard=1, rate=1)}}, "flow has hazard and rate"),
        ({"flows": {"death": Flow("ill", hazard=1, noise=1)}}, "noise is valid only with rate"),
        ({"observations": {"beds": "2 * poisson(ill)"}}, "must be one distribution"),
        ({"observations": {"bed": "poisson(ill)"}}, "no column 'bed'. Did you mean 'beds'"),
        ({"observations": {"beds": "beta(1, ill)"}}, "line 2: 'beds' is 3, .* below 1"),
        ({"flows": {"death": Flow("ill", "ill", rate=1)}}, "from and to are both 'ill'"),
        ({"time": TimeSettings(step=1)}, "start is missing"),
        ({"time": TimeSettings(start=2, step=1)}, "line 2: time 1 is before the model starts"),
        ({"time": TimeSettings(start=-1, step=1)}, "'demand' begins at 0, after the start"),
        ({"time": TimeSettings(start=0, step=1e-12)}, "limit is 1e"),
        ({"time": TimeSettings(start=datetime(2020, 1, 1), step=1)}, "the times are numbers"),
        ({"parameters": dict.fromkeys(["n", "cure", "risk", "seen"], "x")}, "not a finite number"),
    ],
)
def test_binding_invalid_model_reports_cause_of_error(ward, table, changes, message):
    with pytest.raises(InputError, match=message):
        BoundModel(StockFlowSystem(ward(**changes)), table(STREAMS, [(1, 0, 3)]))


def test_binding_rejects_fractional_counts(ward, table):
    with pytest.raises(InputError, match=r"line 3: 'deaths' is 0\.5"):
        BoundModel(StockFlowSystem(ward()), table(STREAMS, [(1, 0, 3), (2, 0.5, 3)]))


def test_binding_requires_inputs_up_to_last_row(ward, table):
    assert BoundModel(StockFlowSystem(ward()), table(STREAMS, [(10, 0, 3)])).warnings == []
    with pytest.raises(InputError, match="'demand' ends at 10, before the last row"):
        BoundModel(StockFlowSystem(ward()), table(STREAMS, [(10.01, 0, 3)]))


def test_gap_warns_only_if_it_extends_observed_total(ward, table):
    rows = np.array([(1, 0, 3), (2, 0, 3), (3, 0, 3), (6, 1, 3), (7, 0, 3)], float)
    (warning,) = BoundModel(StockFlowSystem(ward()), table(STREAMS, rows)).warnings
    assert warning.startswith("data.csv, line 5: there is a gap from 3 to time 6")
    rows[3, 1] = math.nan
    assert BoundModel(StockFlowSystem(ward()), table(STREAMS, rows)).warnings == []


def test_interval_uses_minimum_step_count(ward, table):
    for time, n_steps in ((0, 0), (0.1, 1), (1 + 1e-8, 2), (1.001, 3)):
        assert (
            BoundModel(StockFlowSystem(ward()), table(STREAMS, [(time, 0, 3)]))
            .timelines[0]
            .step_count
            == n_steps
        )
