"""One pass of any of a Boolean network's filters, with its settings and output."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.boolean.circuit import RuleCircuit, build_circuit
from polyfilter.boolean.evidence import NetworkEvidence
from polyfilter.boolean.network import Rule
from polyfilter.boolean.states import factorised, merged_particles, particle_groups, particles
from polyfilter.boolean.states.checkpoints import NetworkFilterCheckpoint, restore_checkpoint
from polyfilter.boolean.states.exact import machines as exact
from polyfilter.boolean.states.exact.plan import (
    MAX_EXACT_GENE_COUNT,
    ExactFilterPlan,
    build_exact_plan,
    count_cells,
)
from polyfilter.errors import InputError
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.filters import run_filter
from polyfilter.filters.likelihood_error import add_error_tracking, create_error_fields
from polyfilter.protocols.boxes import Assembly, ModelBoxes

MAX_CELL_COUNT = 6_000_000
DEFAULT_PARTICLE_COUNT = 5_000


class NetworkDynamics:
    """A network's rules, with their circuit and exact filter plans, each built on first use."""

    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = tuple(rules)
        self._plans: dict[bool, ExactFilterPlan] = {}

    @cached_property
    def circuit(self) -> RuleCircuit:
        """The binary decision diagrams of `rules`, concatenated."""
        return build_circuit(self.rules)

    def get_exact_plan(self, has_asynchronous_updates: bool) -> ExactFilterPlan:
        """Return the exact filter's precomputed graph of partial sums, built on first use.

        Raise `InputError` if the network is too large.
        """
        if has_asynchronous_updates not in self._plans and not self.has_exact_plan(
            has_asynchronous_updates, MAX_CELL_COUNT
        ):
            raise InputError(
                f"The exact filter cannot hold this network of {len(self.rules)} genes: its limits "
                f"are {MAX_EXACT_GENE_COUNT} genes and {MAX_CELL_COUNT:,} partial sums a step. "
                f"Use --filter auto."
            )
        return self._plans[has_asynchronous_updates]

    def has_exact_plan(self, has_asynchronous_updates: bool, max_cells: float) -> bool:
        """Return whether an exact filter step needs at most `max_cells` partial sums.

        A plan that fits is cached.
        """
        if has_asynchronous_updates not in self._plans and (
            plan := build_exact_plan(self.circuit, has_asynchronous_updates, max_cells)
        ):
            self._plans[has_asynchronous_updates] = plan
        return (
            has_asynchronous_updates in self._plans
            and count_cells(self._plans[has_asynchronous_updates]) <= max_cells
        )


@dataclass(frozen=True)
class NetworkFilterSettings:
    """A filter and its options. `select_network_filter` resolves `auto` and the particle count."""

    name: str = "auto"
    n_particles: int | None = None
    resampling: str | None = None
    custom_builder: Assembly | None = None

    @property
    def uses_particles(self) -> bool:
        """Whether `name` is a particle filter, rather than `auto`, `exact` or `factorised`."""
        return self.name not in ("auto", "exact", "factorised")


@dataclass(frozen=True)
class NetworkFilterOutput:
    """A filter's final `state`, and by step log p(y_k | y_1:k-1), the ESS and P(on | y_1:k).

    The arrays end at the step that made the log-likelihood minus infinity, if any did.
    """

    state: poly.State

    @property
    def log_likelihood(self) -> float:
        return float(self.state["log_likelihood"])

    @property
    def log_likelihood_increments(self) -> FloatArray:
        """The terms log p(y_k | y_1:k-1) of the completed steps."""
        return self._select_completed_steps(self.state["journal"].increments)

    @property
    def ess(self) -> FloatArray:
        """The minimum effective sample size at each completed step."""
        return self._select_completed_steps(self.state["journal"].ess)

    @property
    def on_probabilities(self) -> FloatArray:
        """The filtered probability (completed steps, genes) that each gene is on."""
        sums = self._select_completed_steps(self.state["journal"].summaries)
        return np.minimum(sums, 1.0, out=sums)

    def drop_particles(self) -> NetworkFilterOutput:
        """Return a copy with only the journal and totals, so that many replicates fit memory."""
        names = {"journal", "log_likelihood", "step", "error_tracker"} & self.state.keys()
        return NetworkFilterOutput({name: self.state[name] for name in names})

    def _select_completed_steps(self, values: FloatArray) -> FloatArray:
        """Return the leading rows of `values`, one for each step that the filter ran."""
        return values[: self.state["step"]]


def run_network_filter_pass(
    settings: NetworkFilterSettings,
    dynamics: NetworkDynamics,
    evidence: NetworkEvidence,
    key: int = 0,
    *,
    record_states: bool = False,
    record_history: bool = False,
    execution: FilterExecutionOptions | None = None,
    checkpoint: NetworkFilterCheckpoint | None = None,
) -> NetworkFilterOutput:
    """Run the filter `settings`, which must not be `auto`, over `evidence` with the random `key`.

    `record_states` keeps the on-probabilities, and `record_history` every step's particles.
    Without `record_states`, the exact filter runs backward and gives only the log-likelihood.
    A forward pass without history can resume from `checkpoint`; its progress counts new steps only.
    """
    if settings.name == "exact":
        plan = dynamics.get_exact_plan(evidence.has_asynchronous_updates)
        if record_states:
            machine, state = exact.marginals_machine, exact.build_marginals_state(plan, evidence)
        else:
            machine, state = exact.likelihood_machine, exact.build_likelihood_state(plan, evidence)
    elif settings.name == "factorised":
        machine = factorised.factorised_machine
        state = factorised.build_initial_state(
            dynamics.circuit, evidence, record_states=record_states
        )
    else:
        resampling = settings.resampling or particles.get_default_resampling(settings.name)
        n_particles = settings.n_particles or DEFAULT_PARTICLE_COUNT
        is_grouped = not record_history and uses_particle_groups(settings, evidence)
        machine = particles.build_particle_machine(
            settings.name, resampling, is_grouped, settings.custom_builder
        )
        state = particles.build_initial_state(
            dynamics.circuit,
            evidence,
            n_particles,
            key,
            record_states=record_states,
            record_history=record_history,
        )
        if is_grouped:
            state |= particle_groups.allocate_group_fields(n_particles)
            state |= merged_particles.allocate_entry_fields(state)
        else:
            # One compiled loop serves passes with and without a tracker's row.
            machine = add_error_tracking(machine)
            state |= create_error_fields(state, int(record_states))
    if checkpoint:
        state = restore_checkpoint(state, checkpoint)
        execution = execution and _offset_progress(execution, checkpoint["step_count"])
    step_cost = estimate_filter_step_cost(settings, dynamics, evidence)
    return NetworkFilterOutput(run_filter(machine, state, step_cost, execution))


def uses_particle_groups(settings: NetworkFilterSettings, evidence: NetworkEvidence) -> bool:
    """Return whether the auxiliary filter will merge particles that have equal rule outputs.

    This applies only to a pass without history.
    """
    resampling = settings.resampling or particles.get_default_resampling(settings.name)
    is_published_filter = (settings.name, resampling) == ("auxiliary", "multinomial")
    n_particles = settings.n_particles or DEFAULT_PARTICLE_COUNT
    return is_published_filter and particle_groups.should_group_particles(evidence, n_particles)


def _offset_progress(execution: FilterExecutionOptions, first_step: int) -> FilterExecutionOptions:
    """Return `execution` with a progress callback that counts steps from `first_step`."""
    if (report_progress := execution.progress_callback) is None:
        return execution
    return FilterExecutionOptions(
        execution.threads, lambda step: report_progress(step - first_step)
    )


def estimate_filter_step_cost(
    settings: NetworkFilterSettings, dynamics: NetworkDynamics, evidence: NetworkEvidence
) -> float:
    """Return the approximate time of one step of the filter `settings`, in nanoseconds."""
    if settings.name == "exact":
        return exact.estimate_step_cost(
            dynamics.get_exact_plan(evidence.has_asynchronous_updates), evidence
        )
    if settings.name == "factorised":
        return factorised.estimate_step_cost(dynamics.circuit)
    return particles.estimate_step_cost(
        evidence.n_genes, settings.n_particles or DEFAULT_PARTICLE_COUNT
    )


def assemble_exact_filter(boxes: ModelBoxes, resample: poly.Lens) -> poly.Lens:
    """Return the exact (Boolean Kalman) filter's state machine. Both arguments are ignored."""
    return exact.marginals_machine


def assemble_factorised_filter(boxes: ModelBoxes, resample: poly.Lens) -> poly.Lens:
    """Return the factorised (Boyen-Koller) filter's state machine. Both arguments are ignored."""
    return factorised.factorised_machine
