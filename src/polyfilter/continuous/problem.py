"""A bound model under the user's `--set` values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from polyfilter.arrays import FloatArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.kalman_selection import select_kalman_filter
from polyfilter.continuous.system import ContinuousSystem
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.filters.device_box import restrict_to_device
from polyfilter.filters.filter_pass import BLOCK_FILTER_NAME, ParticleFilterSpec
from polyfilter.parameters.priors import Prior
from polyfilter.protocols.continuation import Continuation, FilterSettings
from polyfilter.protocols.options import Assignments, FilterOptions
from polyfilter.registry import AUTO
from polyfilter.timeline.steps import StepChoice
lazy from polyfilter.continuous.step_control import choose_step, find_typical_interval
lazy from polyfilter.filters.validation import validate_custom_filter

DETERMINISTIC_MODEL_WARNING = (
    "Nothing in this model's stocks and flows is random, so the data cannot move its states, and "
    "their intervals show only the uncertainty of the parameters. For a filter to track the data, "
    "add a hazard, arrivals or noise."
)
NO_OBSERVE_WARNING = "The model has no `observe` function, so only its states are drawn."
_VALIDATION_PARTICLE_COUNT = 64


@dataclass(frozen=True)
class ContinuousProblem:
    """A parameter in `assignments` has that value, and is not unknown."""

    bound: BoundModel
    assignments: Assignments

    @property
    def values(self) -> FloatArray:
        """The model's parameter vector, with the user's `assignments` applied."""
        states = self.bound.system.state_names
        changes = {name: value for name, value in self.assignments.items() if name not in states}
        return self.bound.parameters.build_values(changes)

    @property
    def unknowns(self) -> dict[str, Prior]:
        """The prior of each entry of the parameter vector that is left to infer."""
        parameters = self.bound.parameters
        return {
            name: unknown.prior
            for name, unknown in parameters.unknowns.items()
            if self.assignments.keys().isdisjoint((name, parameters.parameter_by_entry[name]))
        }

    @property
    def definition(self) -> Any:
        """The model with the values that it runs under."""
        return self.bound.build_fitted_model(self.values)

    @property
    def is_stochastic(self) -> bool:
        """Whether the state dynamics are random, and not only the observations."""
        return self.bound.system.is_stochastic

    @property
    def is_likelihood_noisy(self) -> bool:
        """Whether the likelihood has Monte Carlo error: random dynamics, filtered by particles."""
        return self.is_stochastic and self.bound.uses_particles

    @property
    def can_observe(self) -> bool:
        """Whether the model can draw its data, which a Python model need not."""
        return self.bound.system.can_observe

    @property
    def row_count(self) -> int:
        """The total number of data rows in all series."""
        return sum(len(series.times) for series in self.bound.data.series)

    @property
    def particle_nanoseconds(self) -> float:
        """The estimated time in nanoseconds to filter all the data with one particle."""
        return self.bound.estimate_particle_nanoseconds()

    @property
    def warnings(self) -> list[str]:
        """The warnings from reading the data and from binding the model to it."""
        return [*self.bound.data.warnings, *self.bound.warnings]

    def assign_values(self, values: Assignments) -> ContinuousProblem:
        """Return the problem with `values` added to its assignments."""
        return ContinuousProblem(self.bound, {**self.assignments, **values})

    def build_filter_settings(
        self, particle_count: int | None, replicate_count: int, seed: int
    ) -> FilterSettings:
        """Return the filter's resolved options, replicate count and seed, to store in a result."""
        spec = self.bound.filter_spec
        resampling = None if spec.custom_builder else spec.resampling
        options = FilterOptions(
            AUTO if spec.is_automatic else spec.name, particle_count, resampling
        )
        # Later rows may need particles, as censored values do.
        options = options if self.bound.uses_particles else FilterOptions()
        return FilterSettings(options, replicate_count, seed)

    def build_continuation(
        self, model_state: Mapping[str, Any], settings: FilterSettings
    ) -> Continuation:
        """Return the data, assignments, `model_state` and `settings` that `--from` resumes with."""
        model_state = {"stocks": list(self.bound.system.state_names), **model_state}
        if choice := self.bound.system.step_choice:
            model_state["step"] = choice.step
        return Continuation(self.bound.data, self.assignments, model_state, settings)


def build_problem(
    system: ContinuousSystem,
    data: Dataset,
    assignments: Assignments,
    options: FilterOptions,
    max_step: float | None = math.inf,
) -> ContinuousProblem:
    """Bind `system` to `data`. A state variable in `assignments` stands for its initial value.

    A model without a step gets one of at most `max_step`. That compiles, unless `max_step` is
    None, which leaves a step that is fit only for validation.
    """
    initial = {name: value for name, value in assignments.items() if name in system.state_names}
    system = system.assign_initial_values(initial) if initial else system
    if needs_step := system.timeline_spec.time.step is None:
        system = system.assign_step(StepChoice(find_typical_interval(data)))
    options = restrict_to_device(options) if system.is_on_gpu else options
    spec = build_filter_spec(options)
    bound = select_kalman_filter(BoundModel(system, data, filter_spec=spec), options)
    problem = ContinuousProblem(bound, assignments)
    values = problem.values  # Rejects a name that is not a parameter.
    if spec.name == BLOCK_FILTER_NAME and not bound.find_partition(0, values):
        raise InputError(
            f"{system.model.source}: the block filter needs equations with two or more random, "
            "observed blocks: independent parts, or the groups of a stratum that every observed "
            "column has. Use --filter auto."
        )
    if needs_step and max_step:
        bound = bound.copy_with_step(choose_step(bound, values, max_step))
        problem = ContinuousProblem(bound, assignments)
    if spec.custom_builder:
        program = bound.get_program()
        state = bound.create_filter_state(program, 0, values, 0, _VALIDATION_PARTICLE_COUNT)
        validate_custom_filter(
            spec.custom_builder, program.propagate, program.weigh, state, bound.filter_spec.compiled
        )
    return problem


def build_filter_spec(options: FilterOptions) -> ParticleFilterSpec:
    """Return the particle filter settings for `options`: by default bootstrap and systematic."""
    name = "bootstrap" if options.name == AUTO else options.name
    resampling = options.resampling or "systematic"
    is_automatic = options.name == AUTO and resampling == "systematic"
    spec = ParticleFilterSpec(
        name, resampling, custom_builder=options.custom_builder, is_automatic=is_automatic
    )
    if spec.uses_blocks and resampling != "systematic":
        raise InputError(
            f"resampling must be systematic for the filter '{name}'; got '{resampling}'. Omit it."
        )
    return spec
