"""The part of a `ModelFamily` that all families of continuous models share."""

import math
from copy import copy
from typing import Any

from polyfilter.continuous.model import CONTINUOUS_CAPABILITIES, ContinuousModel
from polyfilter.continuous.problem import build_filter_spec, build_problem
from polyfilter.continuous.system import ContinuousSystem
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.filters.filter_pass import build_general_filter
from polyfilter.poly import Lens
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.options import Assignments, FilterOptions, SimulateOptions
from polyfilter.protocols.outputs import ModelDescription, Simulation
from polyfilter.timeline.steps import StepChoice
from polyfilter.timeline.tape import build_default_layout
lazy from polyfilter.continuous import simulation


class ContinuousFamily:
    """The verbs' view of `system`. A subclass gives the family's `name` and `python_code`."""

    capabilities = CONTINUOUS_CAPABILITIES

    def __init__(self, system: ContinuousSystem) -> None:
        self.system, self.definition = system, system.model

    def list_data_columns(self) -> list[str]:
        """Return the names of the observed columns and of the inputs that the data supply."""
        spec = self.system.timeline_spec
        input_names = (entry.name for entry in spec.inputs if entry.is_data_column)
        return list(dict.fromkeys([*spec.stream_names, *input_names]))

    def describe_model(self, data: Dataset | None, assignments: Assignments) -> ModelDescription:
        """Validate the model and any `data`, without compiling."""
        system, hidden = self.system, None
        if data is None:
            problem = simulation.build_one_row_problem(system, assignments)
        else:
            problem = build_problem(system, data, assignments, FilterOptions(), max_step=None)
            hidden = system.list_unmeasured_states()
        warnings = [] if problem.bound.streams else [simulation.NO_OBSERVATIONS_WARNING]
        return ModelDescription(
            variables=problem.bound.visible_state_names,
            unknowns=list(problem.unknowns),
            hidden_variables=hidden,
            warnings=problem.warnings + warnings,
        )

    def simulate_series(
        self, options: SimulateOptions, assignments: Assignments, run: RunContext
    ) -> Simulation:
        """Draw states and measurements."""
        return simulation.simulate_series(self.system, options, assignments, run)

    def build_filter_machine(self, options: FilterOptions) -> Lens:
        """Return the Poly machine of the particle filter that `options` select, for this model."""
        tape_layout = build_default_layout(len(self.system.timeline_spec.streams))
        program = self.system.get_program(tape_layout, (), False)
        spec = build_filter_spec(options)
        return build_general_filter(program.propagate, program.weigh, True, spec, program.preview)

    def validate_continuation(self, previous: Continuation) -> None:
        """Raise `InputError` if the result `previous` has different state variable names."""
        if list(self.system.state_names) != previous.model_state.get("stocks"):
            raise InputError(
                f"--from: that result is not of {self.definition.source}: its stocks differ. Give "
                "the model that it was made with."
            )

    def assign_step(self, choice: StepChoice) -> Any:
        """Return a copy that binds its model with `choice`, and chooses no step itself."""
        family = copy(self)
        family.system = self.system.assign_step(choice)
        return family

    def bind_data(
        self,
        data: Dataset,
        assignments: Assignments,
        options: FilterOptions,
        previous: Continuation | None = None,
    ) -> ContinuousModel:
        """Return the model over `data`, which includes the rows of `previous`."""
        max_step = previous.model_state.get("step", math.inf) if previous else math.inf
        problem = build_problem(self.system, data, assignments, options, max_step)
        return ContinuousModel(problem, options.particle_count, previous)
