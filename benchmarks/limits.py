"""Kernels against the processor's throughput limit.

Each limit is the time that the bottleneck unit of a Zen 5 core needs for the operations counted
here, ignoring all other costs. Times per particle or draw are slopes between two sizes, which
excludes call overhead.
"""

import os
import tempfile
import time
from functools import partial
from inspect import signature
from statistics import median
from typing import NamedTuple

import numpy as np
from boolean.models import load_problem

import polyfilter
from polyfilter.backends.cpu.count_samplers import draw_binomial_block
from polyfilter.boolean.states import particle_weights, transitions
from polyfilter.boolean.states.exact import sweeps
from polyfilter.boolean.states.filter_runner import (
    NetworkDynamics,
    NetworkFilterSettings,
    run_network_filter_pass,
)
from polyfilter.compiler import BLOCK_SIZE
from polyfilter.compiler.lanes import LANE_COUNT
from polyfilter.compiler.thread_pool import NO_THREAD_POOL
from polyfilter.filters import resamplers, weights
from polyfilter.inference import gaussian_process
from polyfilter.inference.output_warp import MAX_SURROGATE_POINTS

from .input_paths import get_example_paths
from .kernels import compile_stage, describe_vector_loops
from .measurement import time_interleaved
from .network_cases import NetworkCase, load_logic_model
from .processor import Cost, measure_cycle_time
from .tables import format_duration, format_ratio

PARTICLE_COUNTS = BLOCK_SIZE, 16 * BLOCK_SIZE
GENE_COUNT, STEP_COUNT, CALL_COUNT = 40, 1_000, 1_000
generator = np.random.default_rng(1)

# Costs per vector.
RANDOM_BITS = Cost(multiplies=2, others=7)
UNIFORM = RANDOM_BITS + Cost(multiplies=1, others=2)
EXP, LOG = Cost(multiplies=17, others=8), Cost(multiplies=15, others=12)
PREFIX_SUM = Cost(others=7)
# Three passes of exchanges. The last two skip the quarter of 64 vectors that 40 genes leave empty.
TRANSPOSE = Cost(others=5, loads=1, stores=1) * (64 + 2 * 48)


class KernelTiming(NamedTuple):
    """The measured `seconds` and counted `cost` per `unit`, and the `kernels` to disassemble."""

    title: str
    unit: str
    seconds: float
    cost: Cost
    kernels: list


def count_inversion_cost(term_count):
    """Return the cost of a binomial draw by inversion, whose slowest lane sums `term_count`."""
    single_cost = UNIFORM + EXP + Cost(11, 8) + Cost(multiplies=2, others=4) * term_count
    return single_cost / 2 + Cost(3, 12)


def compute_slope(sizes, times):
    """Return the seconds per additional item, from the `times` at two `sizes`."""
    return (times[1] - times[0]) / (sizes[1] - sizes[0])


def prepare_filter_inputs(gene_count):
    """Return the dynamics of the published network of `gene_count` genes, and its evidence."""
    case = NetworkCase(load_logic_model(gene_count), steps=STEP_COUNT)
    problem = load_problem(case.model, case.data, {})
    return NetworkDynamics(case.rules), problem.get_evidence(problem.parameter_values)


def time_kernel(compiled, state):
    """Return the median seconds of `compiled`, whose arguments are the fields of `state`.

    Its arrays are restored before each call, and only `key` changes.
    """
    names = signature(compiled).parameters
    arrays = [state[name] for name in names if isinstance(state[name], np.ndarray)]
    originals, times = [array.copy() for array in arrays], []
    for key in range(CALL_COUNT):
        for array, original in zip(arrays, originals, strict=True):
            array[...] = original
        arguments = [key if name == "key" else state[name] for name in names]
        start_time = time.perf_counter()
        compiled(*arguments)
        times.append(time.perf_counter() - start_time)
    return median(times)


def time_particle_stages():
    dynamics, evidence = prepare_filter_inputs(GENE_COUNT)

    def create_filter_state(particle_count):
        """Return the final state of an auxiliary filter, with non-uniform weights."""
        settings = NetworkFilterSettings("auxiliary", particle_count)
        state = dict(run_network_filter_pass(settings, dynamics, evidence).state)
        state["log_weights"][:] = generator.normal(size=particle_count)
        state["weights"][:] = np.exp(state["log_weights"]) / np.exp(state["log_weights"]).sum()
        return state | {"part": 0, "parts": 1, "team": NO_THREAD_POOL, "ess": 0.0}

    rule_block = Cost(others=1, loads=3, stores=1) * len(dynamics.circuit.nodes) + TRANSPOSE * 2
    rule_cost = rule_block / BLOCK_SIZE + Cost(l2_bytes=16)
    # About eleven random binary digits decide all of a block's 512 comparisons.
    draw_block = (RANDOM_BITS + Cost(others=4)) * (11 * GENE_COUNT) + TRANSPOSE * 2
    draw_cost = draw_block / BLOCK_SIZE + Cost(l2_bytes=16)
    weight_cost = Cost(others=GENE_COUNT / LANE_COUNT, l2_bytes=24)
    normalisation_cost = (EXP + Cost(2, 4)) / LANE_COUNT + Cost(l2_bytes=56)
    systematic_cost = (PREFIX_SUM * 2 + Cost(1, 1)) / LANE_COUNT
    systematic_cost += Cost(stores=0.5 + 4 / LANE_COUNT, l2_bytes=32)
    # Locating eight points among 64 weights takes 11 lookups, each with a comparison.
    multinomial_cost = (UNIFORM + LOG + PREFIX_SUM + Cost(others=3 * 11 + 3)) / LANE_COUNT
    multinomial_cost += Cost(l2_bytes=56)
    gather_cost = Cost(loads=1, stores=1 / LANE_COUNT, l2_bytes=24)
    states = [create_filter_state(count) for count in PARTICLE_COUNTS]
    for title, stage, cost in (
        ("Bit-sliced rule evaluation", transitions.compute_rule_outputs, rule_cost),
        ("Boolean state draw", transitions.draw_next_states, draw_cost),
        ("Measurement log-weights", particle_weights.add_measurement_log_weights, weight_cost),
        ("Weight normalisation", weights.normalise, normalisation_cost),
        ("Systematic resampling", resamplers.systematic, systematic_cost),
        ("Multinomial resampling", resamplers.multinomial, multinomial_cost),
        ("Ancestor gather", resamplers.select, gather_cost),
    ):
        compiled = compile_stage(stage)
        seconds = compute_slope(PARTICLE_COUNTS, [time_kernel(compiled, state) for state in states])
        yield KernelTiming(title, "particle", seconds, cost, [compiled])


def time_exact_steps():
    stages = sweeps.propagate_message_backward, sweeps.update_backward_message
    kernels, settings = [compile_stage(stage) for stage in stages], NetworkFilterSettings("exact")
    for gene_count in 12, 20:
        dynamics, evidence = prepare_filter_inputs(gene_count)
        plan = dynamics.get_exact_plan(has_asynchronous_updates=False)
        run_filter = partial(run_network_filter_pass, settings, dynamics, evidence)
        state = run_filter().state
        for compiled in kernels:  # The call generates the assembly.
            compiled(*(state[name] for name in signature(compiled).parameters))
        seconds = time_interleaved(run_filter)[0] / len(evidence.tape)
        cost = Cost(multiplies=2, loads=5.5, stores=1) * len(plan.cell_links)
        cost += Cost(multiplies=1, others=6, loads=3, stores=0.5) * len(plan.entry_cells)
        cost += Cost(loads=1, stores=1 / LANE_COUNT) * len(plan.exit_classes)
        yield KernelTiming(f"Exact step, {gene_count} genes", "step", seconds, cost, kernels)


def time_binomial_draws():
    # The normal score takes a log and 11 terms, and the expansion 25 operations, in float32.
    expansion_cost = (UNIFORM + LOG + Cost(36, 15)) / 2 + Cost(3, 12)
    sizes = BLOCK_SIZE // 8, BLOCK_SIZE
    for mean, cost in (3, count_inversion_cost(term_count=6)), (1_000, expansion_cost):
        times = [
            time_kernel(
                draw_binomial_block,
                {"key": 0, "first_particle": 0, "out": np.empty(size), "p": np.full(size, 0.01)}
                | {"n": generator.poisson(100 * mean, size).astype(float)},
            )
            for size in sizes
        ]
        title, seconds = f"Binomial, mean {mean:,}", compute_slope(sizes, times)
        yield KernelTiming(title, "draw", seconds, cost / LANE_COUNT, [draw_binomial_block])


def time_flu_model():
    paths, step_count = get_example_paths("flu"), 14 * 12
    small, large = (polyfilter.likelihood(*paths, particles=count) for count in PARTICLE_COUNTS)
    times = time_interleaved(lambda: small(small.start, 1), lambda: large(large.start, 1))
    # Three flows, whose means average 4, and one probability that differs between particles.
    cost = (count_inversion_cost(term_count=7) * 3 + EXP + LOG + Cost(2, 5)) / LANE_COUNT
    seconds = compute_slope(PARTICLE_COUNTS, times) / step_count
    yield KernelTiming("Flu model", "particle and step", seconds, cost, [])


def time_gaussian_process(size=MAX_SURROGATE_POINTS, dimension=10):
    locations, query_locations = generator.random((2, size, dimension))
    arguments = locations, generator.normal(size=size), np.append(np.zeros(dimension), -5.0)
    condition, predict = gaussian_process.condition_process, gaussian_process.predict_moments
    process = condition(*arguments)
    times = time_interleaved(
        lambda: condition(*arguments), lambda: predict(process, query_locations)
    )
    correlation_cost = (Cost(2, 1, loads=1) * dimension + EXP) * size**2
    for operation, seconds, cost, compiled in (
        ("fit", times[0], correlation_cost / 2 + Cost(size**3 / 6), condition),
        ("prediction", times[1], correlation_cost + Cost(size**3 / 2), predict),
    ):
        title = f"Gaussian process, {operation}"
        yield KernelTiming(title, f"{size} points", seconds, cost / LANE_COUNT, [compiled])


def generate_rows():
    with tempfile.TemporaryDirectory() as cache_directory:
        # A kernel that is loaded from the cache has no assembly.
        os.environ["POLYFILTER_CACHE"] = cache_directory
        cycle_time = measure_cycle_time()
        for generate_timings in (
            time_exact_steps,
            time_particle_stages,
            time_binomial_draws,
            time_flu_model,
            time_gaussian_process,
        ):
            for title, unit, seconds, cost, kernels in generate_timings():
                cycle_count, bottleneck = cost.find_bottleneck()
                limit = cycle_count * cycle_time
                yield {
                    "Kernel": title,
                    "Per": unit,
                    "Time": format_duration(seconds),
                    f"Limit at {1e-9 / cycle_time:.1f} GHz": format_duration(limit),
                    "Bottleneck": bottleneck,
                    "Ratio to the limit": format_ratio(seconds / limit),
                    "Vector loops": describe_vector_loops(*kernels) if kernels else "",
                }
