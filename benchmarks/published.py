"""The networks of Alali and Imani (2024).

The baselines are the paper's auxiliary particle filter in NumPy, and the same filter as one
hand-written loop over polyfilter's kernels, which measures the overhead of composing boxes.
"""

import itertools
import math

import numpy as np
from boolean.models import load_problem

import polyfilter
from polyfilter.boolean.evidence import add_log_offset
from polyfilter.boolean.states import (
    merged_particles,
    particle_groups,
    particle_weights,
    particles,
    transitions,
)
from polyfilter.boolean.states.filter_runner import (
    NetworkDynamics,
    NetworkFilterSettings,
    run_network_filter_pass,
)
from polyfilter.boolean.states.filter_selection import select_network_filter
from polyfilter.compiler import kernel
from polyfilter.compiler.thread_pool import NO_THREAD_POOL
from polyfilter.filters import step_records
from polyfilter.io.model_file import read_model

from .comparison import build_comparison_row
from .input_paths import get_example_paths
from .kernels import compile_stage
from .measurement import measure_peak_memory, time_interleaved

# The title, the example's name, and the paper's particle count.
NETWORKS = ("Cell cycle", "cell-cycle", 5_000), ("T-LGL", "t-lgl", 300_000)
NOISE, OFF_MEAN, ON_MEAN, SD = 0.05, 20.0, 50.0, 10.0
PAPER_EVALUATION_COUNT = 100


def compute_rms_error(estimates, exact):
    return math.sqrt(np.mean((np.array(estimates) - exact) ** 2))


def run_numpy_filter(matrix, measurements, particle_count, generator):
    """Return the log-likelihood by eq. 10 to 15, corrected, vectorised over particles and genes.

    States are float32 so that rules and densities are BLAS calls, and one multinomial draw of
    offspring counts replaces a search for each particle.
    """
    states = (generator.random((particle_count, len(matrix)), np.float32) < 0.5).astype(np.float32)
    log_weights, total = np.full(particle_count, -math.log(particle_count)), 0.0
    for levels in measurements:
        log_off = -0.5 * ((levels - OFF_MEAN) / SD) ** 2
        log_on = -0.5 * ((levels - ON_MEAN) / SD) ** 2
        log_odds = (log_on - log_off).astype(np.float32)
        outputs = states @ matrix.T > 0.5
        look_ahead = outputs.astype(np.float32) @ log_odds
        first_stage = log_weights + look_ahead
        max_log_weight = first_stage.max()
        first_stage = np.exp(first_stage - max_log_weight)
        total += max_log_weight + math.log(first_stage.sum()) + log_off.sum()
        counts = generator.multinomial(particle_count, first_stage / first_stage.sum())
        flips = generator.random(states.shape, np.float32) < NOISE
        states = (outputs.repeat(counts, axis=0) ^ flips).astype(np.float32)
        log_weights = (states @ log_odds - look_ahead.repeat(counts)).astype(float)
        log_sum = math.log(np.exp(log_weights).sum())
        total += log_sum - math.log(particle_count)
        log_weights -= log_sum
    return total - measurements.size * math.log(SD * math.sqrt(2 * math.pi))


def build_fused_filter():
    """Return the paper's filter as one hand-written loop over the kernels that the boxes use."""
    restart = compile_stage(merged_particles.restart_entries)
    normalise = compile_stage(merged_particles.normalise_entries)
    append_merged = compile_stage(particle_groups.append_merged_offspring)
    set_proposal = compile_stage(particle_weights.set_prior_proposal)
    set_log_weights = compile_stage(particle_weights.set_measurement_log_weights)
    add_log_weights = compile_stage(particle_weights.add_measurement_log_weights)
    compute_outputs = compile_stage(transitions.compute_rule_outputs)
    draw_states = compile_stage(transitions.draw_next_states)
    group_particles = compile_stage(particle_groups.group_particles)
    weigh_groups = compile_stage(particle_groups.compute_group_weights)
    draw_counts = compile_stage(particle_groups.draw_offspring_counts)
    write_offspring = compile_stage(particle_groups.write_offspring)
    add_offset, record_step = compile_stage(add_log_offset), compile_stage(step_records.record)

    @kernel
    def run_fused_filter(model, tape, key, weights, groups, buffers, journal):
        total, step = 0.0, 0
        for row in tape:
            states, log_weights, weights, factors = restart(buffers, weights, row)
            increment = add_offset(0.0, row)
            set_proposal(model, row)
            compute_outputs(0, 1, model, states)
            group_count = group_particles(NO_THREAD_POOL, states, weights, factors, groups)
            increment, min_ess = weigh_groups(model, groups, group_count, log_weights, increment)
            key, states, log_weights, weights, factors = draw_counts(
                key, model, groups, group_count, buffers
            )
            write_offspring(0, 1, groups, group_count, states, log_weights, factors)
            key = draw_states(0, 1, key, model, states)
            key, states, log_weights, weights, factors = append_merged(
                key, model, groups, group_count, buffers, weights
            )
            set_log_weights(model, row)
            add_log_weights(0, 1, model, states, log_weights)
            _, increment, min_ess = normalise(
                NO_THREAD_POOL, log_weights, weights, factors, increment, min_ess
            )
            total, _, _, step = record_step(journal, total, increment, min_ess, step)
        return total

    return run_fused_filter


def compare_on_network(title, example_name, particle_count):
    """Yield the four rows of the bundled example `example_name`."""
    model_path, data_path = get_example_paths(example_name)
    problem = load_problem(read_model(model_path), data_path, {})
    rules = problem.network.rules
    matrix = np.array(
        [[dict(rule.weights).get(source, 0) for source in range(len(rules))] for rule in rules],
        np.float32,
    )
    evidence, dynamics = problem.get_evidence(problem.parameter_values), NetworkDynamics(rules)
    default_settings = select_network_filter(NetworkFilterSettings(), dynamics, evidence, 0)[0]
    paper_settings = NetworkFilterSettings("auxiliary", particle_count)
    generator, keys, fused_filter = (
        np.random.default_rng(1),
        itertools.count(),
        build_fused_filter(),
    )
    numpy_estimates, box_estimates = [], []

    def compute_log_likelihood(settings, key=0):
        return run_network_filter_pass(settings, dynamics, evidence, key).log_likelihood

    def run_numpy():
        estimate = run_numpy_filter(matrix, problem.measurements, particle_count, generator)
        numpy_estimates.append(estimate)

    def run_default():
        # An optimiser evaluates a new network each time, so building its plan is timed too.
        output = run_network_filter_pass(default_settings, NetworkDynamics(rules), evidence)
        return output.log_likelihood

    def run_boxes():
        box_estimates.append(compute_log_likelihood(paper_settings, next(keys)))

    def run_fused():
        state = particles.build_initial_state(
            dynamics.circuit, evidence, particle_count, 1, record_states=False, record_history=False
        )
        state |= particle_groups.allocate_group_fields(particle_count)
        state |= merged_particles.allocate_entry_fields(state)
        fields = "model tape key weights groups buffers journal"
        return fused_filter(*(state[field] for field in fields.split()))

    def run_fit():
        return polyfilter.fit(model_path, data_path, seed=next(keys), threads=1)

    assert run_fused() == compute_log_likelihood(paper_settings, 1)
    numpy_seconds, default_seconds, box_seconds, fused_seconds, fit_seconds = time_interleaved(
        run_numpy, run_default, run_boxes, run_fused, run_fit, seconds=1.0
    )
    exact = compute_log_likelihood(NetworkFilterSettings("exact"))
    numpy_name = f"The paper's particle filter in NumPy, {particle_count:,} particles"
    numpy_error = compute_rms_error(numpy_estimates, exact)
    box_title = f"{title}, the paper's particle filter"
    yield build_comparison_row(
        f"{title}, default likelihood (`{default_settings.name}` filter)",
        default_seconds,
        f"{numpy_name} (a different algorithm)",
        numpy_seconds,
        accuracy=f"Error {abs(run_default() - exact):.1f} nats, against {numpy_error:.1f}",
        memory=measure_peak_memory(run_default),
    )
    box_error = compute_rms_error(box_estimates, exact)
    yield build_comparison_row(
        box_title,
        box_seconds,
        numpy_name,
        numpy_seconds,
        accuracy=f"Error {box_error:.1f} nats, against {numpy_error:.1f}",
        memory=measure_peak_memory(run_boxes),
    )
    yield build_comparison_row(
        f"{title}, default `fit` from files",
        fit_seconds,
        f"{PAPER_EVALUATION_COUNT} runs of the NumPy filter, extrapolated from the time of one "
        "(a different algorithm)",
        PAPER_EVALUATION_COUNT * numpy_seconds,
        accuracy=f"{run_fit().log_likelihood - exact:z.2f} nats above the true network",
        memory=measure_peak_memory(run_fit),
    )
    yield build_comparison_row(
        box_title, box_seconds, "Hand-written loop over the same kernels", fused_seconds
    )


def generate_rows():
    for network in NETWORKS:
        yield from compare_on_network(*network)
