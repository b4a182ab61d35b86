"""The optimised step must give the interpreter's bits and errors, and be compiled when it pays."""

import random
from unittest import mock

import numpy as np
import pytest

from polyfilter.backends.cpu import fusion, interpreter, kernel_abi
from polyfilter.compiler import BLOCK_SIZE
from polyfilter.compiler.stages import use_threads
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.dataset import TimeSettings
from polyfilter.stockflow import program
from polyfilter.stockflow.model import Flow, StockFlowModel
from polyfilter.stockflow.system import StockFlowSystem
from polyfilter.timeline.datasets import create_empty_dataset

N_PARTICLES = 2 * BLOCK_SIZE + 11
PARAMETERS = {"alpha": 0.7, "beta": 1.3}
OPERANDS = ("x", "y", "count", "alpha", "beta", "t", "dt", "1", "0.25")
TEMPLATES = (
    *("({} + {})", "({} - {})", "({} * {})", "({} / (2 + abs({})))", "max({}, {})", "min({}, {})"),
    *("where({} > 1, {}, 2)", "sqrt(abs({} * {}))", "(1 + abs({}))^sin({})", "floor({} + {})"),
    *("normal({}, 0.1 + abs({}))", "(exp(-alpha * beta) * {} + log(1 + abs({})))"),
)


def build_formula(generator, depth=3):
    if depth == 0:
        return generator.choice(OPERANDS)
    operands = (build_formula(generator, generator.randrange(depth)) for _ in range(2))
    return generator.choice(TEMPLATES).format(*operands)


def build_model(step=0.25, **fields):
    defaults = {
        "parameters": PARAMETERS,
        "stocks": {"x": "uniform(0, 1)", "y": "beta", "count": "poisson(30)"},
        "observations": {"measured": "normal(x + y + count, 50)"},
        "time": TimeSettings(start=0, step=step),
    }
    return StockFlowModel(**defaults | fields)


def build_random_model(seed):
    generator = random.Random(seed)
    rates = [f"clip({build_formula(generator)}, 0, 5)" for _ in range(6)]
    flows = {
        "transfer": Flow("x", "y", rate=rates[0], noise=rates[1]),
        "exit": Flow("count", "x", hazard=rates[2]),
        "loss": Flow("count", None, hazard=rates[3]),
        "entry": Flow(None, "count", arrivals=rates[4]),
    }
    return build_model(flows=flows, updates={"y": generator.choice(["x", f"y * {rates[5]} / 5"])})


def bind_model(model):
    program.get_cached_program.cache_clear()
    system = StockFlowSystem(model)
    return BoundModel(system, create_empty_dataset(system.timeline_spec, {"1": np.arange(1.0, 4)}))


def run_with_tier(model, is_optimised, run):
    """Return `run(bound, values)`, with the choice between the two tiers forced."""
    with mock.patch.object(program, "estimate_repaid_fraction", return_value=float(is_optimised)):
        bound = bind_model(model)
        return run(bound, bound.parameters.build_values())


def simulate_bytes(bound, values, n_particles=N_PARTICLES, varying=None):
    (output,) = bound.simulate_paths(values, 3, n_particles, varying=varying)
    assert np.isfinite(output.observation_paths).all()
    return output.state_paths.tobytes(), output.observation_paths.tobytes()


@pytest.mark.parametrize("seed", range(6))
def test_optimised_step_gives_the_interpreted_bits_for_random_models(seed):
    varying = {name: np.linspace(0.1, 2, N_PARTICLES) for name in PARAMETERS} if seed % 2 else None

    def simulate(bound, values):
        n_particles = N_PARTICLES if varying or seed else 1
        return simulate_bytes(bound, values, n_particles, varying=varying)

    model = build_random_model(seed)
    assert run_with_tier(model, True, simulate) == run_with_tier(model, False, simulate)


def test_optimised_step_without_unobserved_totals_gives_the_interpreted_particles():
    def propagate(bound, values):
        model_program = bound.get_program()
        state = bound.create_filter_state(model_program, 0, values, 3, N_PARTICLES)
        result = bound._run_pass(
            model_program, model_program.weigh, 0, state, None, bound.filter_spec
        )
        return result.state["particles"].tobytes()

    model = build_random_model(6)
    assert run_with_tier(model, True, propagate) == run_with_tier(model, False, propagate)


def test_optimised_step_on_two_threads_gives_the_interpreted_bits():
    def simulate_on_threads(bound, values):
        with use_threads(2):
            model_program = bound.get_program()
            state = bound.create_filter_state(model_program, 0, values, 3, 2 * N_PARTICLES)
            arguments = state["particles"], state["log_weights"], state["model"], state["tape"][0]
            interpreter.propagate(1, *arguments)
        return state["particles"].tobytes()

    model = build_random_model(6)
    expected = run_with_tier(model, False, simulate_on_threads)
    assert run_with_tier(model, True, simulate_on_threads) == expected


def test_expanded_powers_give_the_interpreted_bits():
    power_sum = "(x - 1)^floor(3 * alpha) + count^(4 - 1) + 2^x + x^beta + (0 * x)^alpha"
    model = build_model(flows={"growth": Flow(None, "y", rate=power_sum)})
    assert run_with_tier(model, True, simulate_bytes) == run_with_tier(model, False, simulate_bytes)


def test_step_for_an_exponent_of_one_serves_no_other_exponent():
    model = build_model(flows={"growth": Flow(None, "y", rate="(0.1 + x)^alpha")})

    def simulate_each_exponent(bound, values):
        return [simulate_bytes(bound, np.array([alpha, values[1]])) for alpha in (1.0, 0.7, 1.0)]

    expected = run_with_tier(model, False, simulate_each_exponent)
    assert expected[0] != expected[1]
    assert run_with_tier(model, True, simulate_each_exponent) == expected


def test_model_with_the_same_content_shares_its_program():
    models = [build_model(parameters=dict(PARAMETERS)) for _ in range(3)]
    models[2].parameters["gamma"] = 1.0
    programs = [StockFlowSystem(model).get_program(None, (), False) for model in models]
    assert programs[0] is programs[1] is not programs[2]
    models[0].parameters["alpha"] = 5.0
    assert StockFlowSystem(models[0]).parameter_spec != StockFlowSystem(models[1]).parameter_spec


def test_loops_split_at_the_size_limit_give_the_interpreted_bits(monkeypatch):
    monkeypatch.setattr(fusion, "_MAX_LOOP_INSTRUCTIONS", 7)
    model = build_random_model(2)
    assert run_with_tier(model, True, simulate_bytes) == run_with_tier(model, False, simulate_bytes)


def test_steps_beyond_the_register_cache_give_the_interpreted_bits():
    step = 1 / (kernel_abi.MAX_CACHED_STEP_COUNT + 9)
    model = build_model(step, flows={"growth": Flow("y", "x", rate="sin(t * alpha) * x")})
    assert run_with_tier(model, True, simulate_bytes) == run_with_tier(model, False, simulate_bytes)


@pytest.mark.parametrize(
    "flow",
    [
        Flow(None, "y", rate="sqrt(x + 1.6 - t) * 2"),
        Flow("count", None, hazard="x + 1.6 - t"),
        Flow("count", None, hazard="1.6 - t"),
    ],
)
def test_optimised_step_reports_the_interpreted_error(flow):
    def capture_error(bound, values):
        with pytest.raises(ModelDomainError) as error:
            simulate_bytes(bound, values)
        return str(error.value)

    model = build_model(flows={"invalid": flow, "later": Flow(None, "y", rate="log(1.6 - t)")})
    assert run_with_tier(model, True, capture_error) == run_with_tier(model, False, capture_error)


def test_finite_rates_whose_sum_overflows_are_not_an_error():
    flows = {name: Flow(None, "y", rate=f"1.5e308 + {name} * x") for name in PARAMETERS}
    flows = {f"flow_{name}": flow for name, flow in flows.items()}
    model = build_model(flows=flows, updates={"y": "1"})
    assert run_with_tier(model, True, simulate_bytes) == run_with_tier(model, False, simulate_bytes)


def test_generated_source_has_no_name_from_the_model():
    model = build_model(flows={"user_flow": Flow("x", "y", rate="alpha * x * y + count")})
    with mock.patch.object(fusion, "_compile_source", wraps=fusion._compile_source) as spy:
        run_with_tier(model, True, simulate_bytes)
    sources = "".join(call.args[0] for call in spy.call_args_list)
    assert "MULTIPLY" in sources
    assert not any(name in sources for name in ("user_flow", "alpha", "count"))


def test_step_is_optimised_only_after_the_runs_would_repay_compilation():
    bound = bind_model(build_model(1e-4, flows={"decay": Flow("x", "y", rate="alpha * x * y")}))
    model_program, values = bound.get_program(), bound.parameters.build_values()
    states = (bound.create_filter_state(model_program, 0, values, 3, 1_000) for _ in range(200))
    is_optimised = [state["model"].code.optimised_step.stop > 0 for state in states]
    assert is_optimised == sorted(is_optimised)
    assert not any(is_optimised[:5])
    assert is_optimised[-1]
