"""The `ContinuousSystem` of a stock-and-flow model."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from polyfilter.arrays import FloatArray
from polyfilter.continuous.names import HIDDEN_NAME_PREFIX
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.parameters.unknown import ParameterSetting
from polyfilter.parameters.vector import ParameterSpec
from polyfilter.stockflow import model_errors
from polyfilter.stockflow.equations import (
    StockFlowEquations,
    format_initial_parameter_name,
    get_equations,
)
from polyfilter.stockflow.linear_gaussian import describe_non_gaussian_entry, linearise_program
from polyfilter.stockflow.model import StockFlowModel
from polyfilter.stockflow.observation_distributions import compute_support, iterate_arguments
from polyfilter.stockflow.program import StockFlowProgram, get_cached_program
from polyfilter.stockflow.time_dependence import classify_dynamics
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.spec import InputSpec, StreamSpec, Support, TimelineSpec
from polyfilter.timeline.steps import StepChoice
from polyfilter.timeline.tape import TapeLayout
lazy from polyfilter.digests.canonical import compute_model_digest
lazy from polyfilter.digests.format_1 import format_model_repr
lazy from polyfilter.filters.kalman.program import KalmanProgram
lazy from polyfilter.stockflow.adaptive_program import find_convergence_error, get_adaptive_program


class StockFlowSystem:
    """The state variables of `model` are its stocks. Raises `InputError` if it is invalid."""

    is_compiled, can_observe, is_on_gpu = True, True, False
    diagnose_impossible_row = staticmethod(model_errors.diagnose_impossible_row)

    def __init__(
        self,
        model: StockFlowModel,
        equations: StockFlowEquations | None = None,
        step_choice: StepChoice | None = None,
    ) -> None:
        self.model, self.step_choice = model, step_choice
        self.is_adaptive = bool(step_choice and step_choice.is_adaptive)
        self.equations = equations = equations or get_equations(model)
        self.state_names, self.reported_names = tuple(model.stocks), equations.reported_names
        self.dynamics = classify_dynamics(equations)
        self.timeline_spec = TimelineSpec(
            model,
            replace(model.time, step=step_choice.step) if step_choice else model.time,
            tuple(map(self._build_stream_spec, equations.observations)),
            model.clock,
            model.inputs,
            tuple(map(self._build_input_spec, equations.inputs)),
            tuple(equations.dates.values()),
            tuple(equations.lookups.values()),
            counts_steps=bool(model.updates) and model.clock is None,
            time_literals=equations.time_literals,
            report_features=tuple(equations.report_features.values()),
        )
        self._stock_by_parameter = {
            format_initial_parameter_name(stock): stock for stock in model.stocks
        }

    @property
    def parameter_spec(self) -> ParameterSpec:
        """The parameters, including initial values that are unknown or differ by series."""
        return ParameterSpec(self.equations.parameters, self.model.source, self._locate_parameter)

    @property
    def is_stochastic(self) -> bool:
        """Whether the state dynamics are random, and not only the observations."""
        return self.equations.is_stochastic

    @property
    def integrated_names(self) -> tuple[str, ...]:
        """The reported stocks and flows, or the hidden stocks if there are none."""
        names = (*self.model.stocks, *self.model.flows)
        return tuple(filter(set(self.reported_names).__contains__, names)) or (
            *self.equations.stocks,
        )

    @property
    def names_used_after_initialisation(self) -> Collection[str]:
        """The names that flows, updates and observations transitively depend on."""
        return self.equations.names_used_after_initialisation

    @property
    def names_used_in_forecasts(self) -> Collection[str]:
        """The names that flows, updates, observations and variables transitively depend on."""
        dependencies = self.equations.list_dependencies(self.equations.variables.values())
        return {*self.names_used_after_initialisation, *dependencies}

    def get_program(
        self, tape_layout: TapeLayout, varying: tuple[str, ...], deterministic: bool
    ) -> StockFlowProgram:
        """Return the cached compiled program, with the parameters `varying` by particle."""
        if self.is_adaptive:
            return get_adaptive_program(self.equations, varying, deterministic, tape_layout)
        return get_cached_program(self.equations, varying, deterministic, tape_layout)

    def get_kalman_program(self, tape_layout: TapeLayout, reports_all: bool) -> KalmanProgram | str:
        """Return the cached linear-Gaussian form, or a message about an equation that has none."""
        return describe_non_gaussian_entry(self.equations) or linearise_program(
            self.get_program(tape_layout, (), False), reports_all
        )

    def assign_step(self, choice: StepChoice) -> StockFlowSystem:
        """Return the system that runs with `choice`, for a model that gives no step."""
        return StockFlowSystem(self.model, self.equations, choice)

    def build_domain_error(
        self, program: Any, timeline: SeriesTimeline, arguments: Any, particles: FloatArray
    ) -> ModelDomainError:
        """Return the error that a run of `program` recorded in its kernel `arguments`."""
        error = self.is_adaptive and find_convergence_error(program, timeline, arguments)
        return error or model_errors.build_domain_error(program, timeline, arguments, particles)

    def find_failed_particles(self, arguments: Any) -> list[int]:
        """Return each block's first failed particle, unless particles share adaptive steps."""
        return [] if self.is_adaptive else model_errors.list_failed_particles(arguments)

    def validate_timeline(self, timeline: SeriesTimeline) -> None:
        """Accept every timeline, since the model states its own start and step."""

    def assign_initial_values(self, values: Mapping[str, float]) -> StockFlowSystem:
        """Return the system in which the stocks in `values` start at them."""
        model = replace(self.model, stocks={**self.model.stocks, **values})
        return StockFlowSystem(model, step_choice=self.step_choice)

    def build_model(self, settings: Mapping[str, ParameterSetting]) -> StockFlowModel:
        """Return the model with `settings` for its parameters and initial values."""
        parameters, stocks = dict(self.model.parameters), dict(self.model.stocks)
        for name, setting in settings.items():
            if name in parameters:
                parameters[name] = setting
            else:
                stocks[self._stock_by_parameter[name]] = setting
        return replace(self.model, parameters=parameters, stocks=stocks)

    def list_unmeasured_states(self) -> list[str]:
        """Return the visible stocks whose level, inflows and outflows no observation reads."""
        equations = self.equations
        measured = set(equations.list_dependencies(equations.observations.values()))
        flows = [flow for name, flow in equations.flows.items() if name in measured]
        measured.update(stock for flow in flows for stock in (flow.source, *flow.targets) if stock)
        for name, flow in self.model.flows.items():
            # A stock with stages is a variable of the equations, and no flow's endpoint.
            if name in measured:
                measured.update(stock for stock in (flow.source, flow.target) if stock)
        return [
            stock
            for stock in self.state_names
            if stock not in measured and not stock.startswith(HIDDEN_NAME_PREFIX)
        ]

    def describe_structure(self, digest_version: int) -> tuple[str, list[object]]:
        """Return text that identifies the equations without parameter values, and no code."""
        model = replace(
            self.model, parameters={}, stocks={}, inputs=None, source="", source_locations={}
        )
        names = self.equations.stocks, list(self.equations.parameters), self.equations.inputs
        if digest_version == 1:
            return format_model_repr((model, names)), []
        return compute_model_digest(model, names), []

    def _build_stream_spec(self, name: str) -> StreamSpec:
        """Return the distribution, support and accumulated flows of the observed column `name`."""
        draw = self.equations.observations[name]
        flows = self.equations.list_observed_flows(name)
        support = Support(*compute_support(draw))
        return StreamSpec(name, draw.distribution, support, flows)

    def _build_input_spec(self, name: str) -> InputSpec:
        """Return the interpolation of the input `name`, and how states and observations use it."""
        equations, streams, is_count = self.equations, [], False
        for index, draw in enumerate(equations.observations.values()):
            for _, argument, domain in iterate_arguments(draw):
                if name in equations.list_dependencies([argument]):
                    streams.append(index)
                    is_count |= domain.is_integer
        return InputSpec(
            name,
            self.model.interpolation.get(name),
            name in self.model.data_inputs,
            name in equations.names_driving_state,
            tuple(dict.fromkeys(streams)),
            is_count,
        )

    def _locate_parameter(self, name: str) -> str:
        """Return the source location of the parameter `name`, which may be an initial value."""
        if name in self.model.parameters:
            return self.model.format_source_location("parameters", name)
        return self.model.format_source_location("stocks", self._stock_by_parameter[name])
