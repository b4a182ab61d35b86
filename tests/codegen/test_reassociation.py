"""Collecting Euler increments changes only their rounding, and no hazard, draw or error."""

import random

import numpy as np
import pytest
from codegen.ir_evaluator import evaluate_section

from polyfilter.codegen.expansion import expand_normal_draws
from polyfilter.codegen.ir import Compute, Draw, Parameter, RuntimeInput, Variable, list_arguments
from polyfilter.codegen.reassociation import collect_increments
from polyfilter.dataset import TimeSettings
from polyfilter.stockflow.equations import get_equations
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.program import StockFlowProgram

PARTICLE_COUNT = 5
OPERANDS = ("x", "y", "count", "alpha", "beta", "t", "dt", "1", "0.25")
TEMPLATES = (
    *("({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} / (2 + abs({})))", "({} / beta)"),
    *(
        "max({}, {})",
        "(abs({}) / beta)^sin({})",
        "normal({}, 0.1 + abs({}))",
        "({} + dt * {})",
        "({} - {} * dt)",
    ),
)


def build_formula(generator, depth=3):
    if depth == 0:
        return generator.choice(OPERANDS)
    operands = (build_formula(generator, generator.randrange(depth)) for _ in range(2))
    return generator.choice(TEMPLATES).format(*operands)


def lower_step(flows, varying=(), **fields):
    stocks, parameters = {"x": 1, "y": 1, "count": 1}, {"alpha": 1, "beta": 1}
    model = StockFlowModel(
        stocks, flows, parameters=parameters, time=TimeSettings(start=0, step=0.1), **fields
    )
    return StockFlowProgram(get_equations(model), varying).ir.step


def run_step(section, **values):
    """Return the stores, the failed checks, and the arguments of each draw that is not normal."""
    inputs, draw_arguments = {RuntimeInput.TIME: 0.6, RuntimeInput.STEP_SIZE: 0.1}, []
    arguments = [value for item in section.instructions for value in list_arguments(item)]
    for value in (*arguments, *section.stores):
        if isinstance(value, Variable | Parameter):
            size = PARTICLE_COUNT if isinstance(value, Variable) else None
            number = np.random.default_rng(list(value.name.encode())).integers(1, 50, size)
            inputs[value] = values.get(value.name, number / (1 if value.name == "count" else 7))

    def draw_variates(draw, arguments):
        variates = np.random.default_rng(draw.stream_index).normal(size=PARTICLE_COUNT)
        if draw.distribution == "normal":
            return np.where(arguments[1] >= 0, arguments[0] + arguments[1] * variates, np.nan)
        draw_arguments.extend(map(list, arguments))
        return variates if draw.distribution == "standard_normal" else np.floor(arguments[0] / 2)

    stores, failed = evaluate_section(section, inputs, PARTICLE_COUNT, (), draw_variates)
    return stores, failed, draw_arguments


@pytest.mark.parametrize("seed", range(60))
def test_collected_step_has_the_same_values_to_rounding(seed):
    generator = random.Random(seed)
    flows = {
        "transfer": Flow("x", "y", rate=build_formula(generator), noise=build_formula(generator)),
        "reverse": Flow("y", "x", rate=build_formula(generator)),
        "loss": Flow("x", None, rate=build_formula(generator)),
        "exit": Flow("count", "x", hazard="alpha * x / y"),
    }
    updates = {"y": f"y + {build_formula(generator)}"} if seed % 3 else {}
    step = lower_step(flows, ("alpha",) * (seed % 2), updates=updates)
    expected, expected_failures, expected_arguments = run_step(step)
    assert str(run_step(expand_normal_draws(step))[0]) == str(expected)
    actual, failures, arguments = run_step(collect_increments(expand_normal_draws(step)))
    assert (failures, arguments) == (expected_failures, expected_arguments)
    for variable, values in expected.items():
        np.testing.assert_allclose(actual[variable], values, rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("values", [{"x": np.inf}, {"alpha": np.nan}, {"beta": 0}, {"y": -1}])
def test_collected_step_fails_the_same_check_first(values):
    flows = {
        "first": Flow("x", None, rate="alpha * x"),
        "second": Flow("y", "x", rate="x * normal(0, y) / beta"),
    }
    step = lower_step(flows)
    collected = collect_increments(expand_normal_draws(step))
    assert run_step(collected, **values)[1][0] == run_step(step, **values)[1][0]


def test_linear_outflows_share_one_multiplication():
    flows = {f"loss_{rate}": Flow("x", None, rate=f"{rate} * x") for rate in ("alpha", "beta", "2")}
    collected = collect_increments(lower_step(flows))
    level = next(value for variable, value in collected.stores.items() if variable.name == "x")
    results = {
        item.result: item for item in collected.instructions if isinstance(item, Compute | Draw)
    }
    assert str(results[level].opcode) == "multiply"
    assert results[level].arguments[1].name == "x"
