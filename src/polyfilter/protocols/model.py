"""The interfaces that every model family implements, and those of the methods that use them."""

from typing import Any, NamedTuple, Protocol

import pandas as pd

from polyfilter.arrays import FloatArray
from polyfilter.dataset import Dataset
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.parameters.space import Likelihood
from polyfilter.poly import Lens
from polyfilter.protocols.capabilities import Capability
from polyfilter.protocols.continuation import Continuation
from polyfilter.protocols.forecast_samples import ForecastSamples
from polyfilter.protocols.options import (
    Assignments,
    FilterOptions,
    FitOptions,
    ForecastOptions,
    SampleOptions,
    SimulateOptions,
    StateOptions,
)
from polyfilter.protocols.outputs import (
    FitSummary,
    Forecast,
    ModelDescription,
    PointEstimate,
    PosteriorSummary,
    SearchTrace,
    Simulation,
    StateEstimate,
)
from polyfilter.protocols.targets import PosteriorTarget, ProfileTarget, SwarmLikelihood
from polyfilter.timeline.steps import StepChoice


class Maximiser(Protocol):
    """A search that sees only the values of a likelihood, bound to a run."""

    @property
    def name(self) -> str:
        """The name under which the search method is registered."""

    @property
    def is_exhaustive(self) -> bool:
        """Whether the search evaluates every point of the space, in parallel."""

    def validate_space(self, likelihood: Likelihood, budget: int | None) -> None:
        """Raise `InputError` if the search cannot take the space of `likelihood`."""

    def find_maximum(
        self, likelihood: Likelihood, budget: int | None, key: int, start: FloatArray | None
    ) -> tuple[FloatArray, float, SearchTrace]:
        """Maximise `likelihood`. Return the best point, its value and the evaluation trace."""


class StateSpaceModel[Parameters](Protocol):
    """A model bound to its data, its `--set` values, a filter, and any result that it continues.

    `Parameters` is the family's form of a point estimate, which only the model reads.
    """

    @property
    def capabilities(self) -> frozenset[Capability]:
        """The model's optional features, which determine the inference methods that apply."""

    @property
    def has_search_space(self) -> bool:
        """Whether the model has unknowns that need a numerical search to estimate."""

    def estimate_states(self, options: StateOptions, run: RunContext) -> StateEstimate:
        """Filter or smooth the hidden states, and estimate the log-likelihood."""

    def forecast_states(self, options: ForecastOptions, run: RunContext) -> Forecast:
        """Predict the states and observations after the last row."""

    def build_likelihood(self) -> Likelihood:
        """Return the log-likelihood over the unknowns that a search would vary."""

    def estimate_without_search(self, run: RunContext) -> PointEstimate[Parameters]:
        """Return the point estimate of a model that has no unknowns for a search to vary."""

    def maximise_likelihood(
        self, maximiser: Maximiser, budget: int | None, run: RunContext
    ) -> PointEstimate[Parameters]:
        """Return the estimate that `maximiser` finds within `budget` evaluations."""

    def summarise_estimate(
        self, estimate: PointEstimate[Parameters], run: RunContext
    ) -> FitSummary:
        """Run the filter at `estimate`, and return the states, likelihood and named parameters."""

    def prepare_profile(
        self, estimate: PointEstimate[Parameters], run: RunContext
    ) -> ProfileTarget:
        """Return the objective from which profile likelihoods around `estimate` are computed."""

    def prepare_posterior(self, run: RunContext) -> PosteriorTarget:
        """Return the log-posterior, start positions and draw summariser for an MCMC sampler."""


class StepReview(NamedTuple):
    """The `warnings` about a model's step, and the `step` if it was chosen and is fixed.

    If the chosen step is too long for the estimated parameters, the run must be repeated with the
    `refined_choice`.
    """

    warnings: list[str]
    step: float | None
    refined_choice: StepChoice | None = None


class SteppedModel(Protocol):
    """A model with `Capability.REAL_STATES`, whose steps may approximate continuous time."""

    def review_step(self, continuation: Continuation | None) -> StepReview:
        """Check the step at the estimates in `continuation`, or else at the model's values."""


class SteppedFamily(Protocol):
    """The family of a `SteppedModel`."""

    def assign_step(self, choice: StepChoice) -> ModelFamily:
        """Return a copy that binds its model with `choice`, and chooses no step itself."""


class ParticleParameterModel(StateSpaceModel[FloatArray], Protocol):
    """A model with `Capability.PARTICLE_PARAMETERS`, whose estimates are points of its space."""

    def build_swarm_likelihood(self, run: RunContext) -> SwarmLikelihood:
        """Return the likelihood that iterated filtering maximises."""

    def build_impossible_error(self, verb: str, particle_count: int, run: RunContext) -> InputError:
        """Return the error for a `verb` in which no point had a positive likelihood."""


class ModelFamily(Protocol):
    """A model's definition under its family's implementation, before it meets any data."""

    @property
    def name(self) -> str:
        """The name of the model family, as `check` reports it."""

    @property
    def capabilities(self) -> frozenset[Capability]:
        """The optional features of this model, which determine the methods that apply."""

    @property
    def definition(self) -> Any:
        """The model as the user gave it, with its `source` and its `time` and `data` settings."""

    @property
    def python_code(self) -> object:
        """The user's functions, or None if the model can be written to a file."""

    def list_data_columns(self) -> list[str] | None:
        """Return the columns to read from a table, or None for all of them."""

    def describe_model(self, data: Dataset | None, assignments: Assignments) -> ModelDescription:
        """Validate the model and any `data`, without compiling."""

    def simulate_series(
        self, options: SimulateOptions, assignments: Assignments, run: RunContext
    ) -> Simulation:
        """Draw states and measurements."""

    def build_filter_machine(self, options: FilterOptions) -> Lens:
        """Return the Poly machine of the filter that `options` select, for this model family."""

    def validate_continuation(self, previous: Continuation) -> None:
        """Raise `InputError` if `previous` is the result of a different model."""

    def bind_data(
        self,
        data: Dataset,
        assignments: Assignments,
        options: FilterOptions,
        previous: Continuation | None = None,
    ) -> StateSpaceModel[Any]:
        """Return the model over `data`, which includes the rows of `previous`."""


class Estimator(Protocol):
    """A registered method of `fit`."""

    def estimate_parameters(
        self, model: Any, options: FitOptions, run: RunContext
    ) -> PointEstimate[Any]:
        """Maximise the likelihood of `model`, which has the capability that the entry requires."""

    def build_wiring(self) -> Lens:
        """Return the estimator's Poly machine, for drawing its wiring diagram."""


class Sampler(Protocol):
    """A registered method of `sample`."""

    def sample_posterior(
        self, model: Any, options: SampleOptions, run: RunContext
    ) -> PosteriorSummary:
        """Sample the posterior of `model`, which has the capability that the entry requires."""

    def build_wiring(self) -> Lens:
        """Return the sampler's Poly machine, for drawing its wiring diagram."""


class NowcastingFamily(Protocol):
    """A `ModelFamily` with `Capability.RIGHT_TRUNCATION`."""

    def tabulate_nowcast(self, result: Continuation, run: RunContext) -> pd.DataFrame | None:
        """Return the final values of the incomplete rows, under the parameters of `result`."""

    def simulate_final_values(
        self, result: Continuation, options: ForecastOptions, run: RunContext
    ) -> ForecastSamples:
        """Return paths of the observed columns, jointly over incomplete rows and the horizon."""
