"""The particle filters of a Boolean network, assembled from its boxes and the general ones."""

from functools import cache, lru_cache

import numpy as np

from polyfilter import filters, poly
from polyfilter.boolean.circuit import RuleCircuit
from polyfilter.boolean.evidence import (
    CONTEXT_COUNT,
    NetworkEvidence,
    build_evidence,
    log_offset_box,
)
from polyfilter.boolean.states import particle_groups
from polyfilter.boolean.states.averages import average_on_probabilities, average_states
from polyfilter.boolean.states.bit_slices import count_state_words
from polyfilter.boolean.states.particle_weights import (
    add_look_ahead_log_weights,
    add_measurement_log_weights,
    set_measurement_log_weights,
    set_optimal_proposal,
    set_prior_proposal,
)
from polyfilter.boolean.states.transitions import (
    NetworkParticleModel,
    compute_rule_outputs,
    draw_next_states,
)
from polyfilter.compiler import Stage
from polyfilter.filters import box
from polyfilter.filters.assemblers import assemble_filter
from polyfilter.filters.particle_filters import record
from polyfilter.protocols.boxes import Assembly, LookAheadBoxes, ModelBoxes
lazy from polyfilter.filters.validation import validate_custom_filter

_VALIDATION_PARTICLE_COUNT = 64


def get_default_resampling(filter_name: str) -> str:
    """Return "multinomial" for the auxiliary filter, as published, and otherwise "systematic"."""
    return "multinomial" if filter_name == "auxiliary" else "systematic"


@cache
def build_network_boxes() -> ModelBoxes:
    """Return a network's propagate, weigh, summarise and look-ahead steps, as Poly boxes.

    Their densities omit each row's log offset, which `build_particle_machine` adds.
    """
    prediction, draw = _build_prediction(set_prior_proposal), box(draw_next_states, "key")
    weigh = poly.sequence(box(set_measurement_log_weights), box(add_measurement_log_weights))
    look_ahead, summarise = box(add_look_ahead_log_weights), box(average_states)
    return ModelBoxes(
        propagate=poly.sequence(prediction, draw),
        weigh=weigh,
        summarise=summarise,
        auxiliary=LookAheadBoxes(poly.sequence(prediction, look_ahead), draw, summarise),
        adapted=LookAheadBoxes(
            poly.sequence(_build_prediction(set_optimal_proposal), look_ahead),
            draw,
            box(average_on_probabilities),
        ),
    )


@lru_cache(maxsize=32)  # Bounded, because each key keeps a custom filter alive.
def build_particle_machine(
    name: str, resampling: str, is_grouped: bool = False, custom_builder: Assembly | None = None
) -> poly.Lens:
    """Return the state machine of the particle filter `name`, or that of `custom_builder`.

    Its interface is `y^O`. `is_grouped` selects the auxiliary filter of `particle_groups`.
    """
    boxes = build_network_boxes()
    if not is_grouped:
        # The offset is outside the model's boxes, which a filter may run more than once a step.
        machine = assemble_filter(boxes, name, resampling, custom_builder)
        return poly.sequence(log_offset_box, machine)
    step = particle_groups.assemble_grouped_filter(
        _build_prediction(set_prior_proposal), boxes.auxiliary.propagate, boxes.weigh
    )
    return poly.sequence(log_offset_box, step, boxes.summarise, record)


def _build_prediction(set_proposal: Stage) -> poly.Lens:
    """Return a filter step that runs `set_proposal`, then applies the rules to each particle."""
    return poly.sequence(box(set_proposal), box(compute_rule_outputs))


def build_initial_state(
    circuit: RuleCircuit,
    evidence: NetworkEvidence,
    n_particles: int,
    key: int,
    *,
    record_states: bool,
    record_history: bool,
) -> poly.State:
    """Return the state of a filter of `n_particles` before the first step of `evidence`."""
    n_genes, n_words = evidence.n_genes, count_state_words(evidence.n_genes)
    on_probabilities = np.empty((n_genes, CONTEXT_COUNT))
    log_weight_table = np.empty((n_genes, CONTEXT_COUNT))
    model = NetworkParticleModel(
        circuit, evidence.transition_tables, n_words, log_weight_table, on_probabilities
    )
    n_rows, history_steps = (
        n_words * (1 + evidence.has_asynchronous_updates),
        len(evidence.tape) * record_history,
    )
    population = filters.population(n_particles, n_rows, np.uint64, key, history_steps)
    return filters.start(model, evidence.tape, n_genes * record_states) | population


def validate_custom_builder(custom_builder: Assembly, circuit: RuleCircuit) -> None:
    """Run each box of a custom filter once on a network's state. Raise `InputError` if one fails.

    The state is that of one unmeasured step, since the parameters may not have values yet.
    """
    n_genes = len(circuit.rule_offsets) - 1
    uniform_tables, first_step = np.full((1, n_genes, CONTEXT_COUNT, 2), 0.5), np.zeros(1, np.int64)
    evidence = build_evidence(uniform_tables, first_step, first_step, [])
    state = build_initial_state(
        circuit, evidence, _VALIDATION_PARTICLE_COUNT, 0, record_states=False, record_history=False
    )
    boxes = build_network_boxes()
    validate_custom_filter(custom_builder, boxes.propagate, boxes.weigh, state, compiled=True)


def estimate_step_cost(n_genes: int, n_particles: int) -> float:
    """Return the approximate time of one step, in nanoseconds."""
    return (n_particles + 300) * (4 + 0.11 * n_genes)
