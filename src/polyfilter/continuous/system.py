"""The protocols that a family implements to run its models on a timeline."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.filters.fields import RowPlan
from polyfilter.filters.partition import ParticlePartition
from polyfilter.parameters.unknown import ParameterSetting
from polyfilter.parameters.vector import ParameterSpec
from polyfilter.poly import Lens
from polyfilter.timeline.series import SeriesTimeline
from polyfilter.timeline.spec import TimelineSpec
from polyfilter.timeline.steps import Dynamics, StepChoice
from polyfilter.timeline.tape import TapeLayout
lazy from polyfilter.filters.kalman.program import KalmanProgram


class ParticleLayout(Protocol):
    """The rows of the particles, of which a run keeps as many leading ones as it needs."""

    @property
    def state_row_count(self) -> int:
        """The number of particle array rows that hold state variables and accumulated totals."""

    @property
    def likelihood_names(self) -> Sequence[str]:
        """The names of the leading particle array rows, which the likelihood needs."""

    @property
    def stored_names(self) -> Sequence[str]:
        """The names of the particle array rows: `likelihood_names`, then other reported names."""

    @property
    def first_varying_row(self) -> int:
        """The index of the first per-particle parameter row, after the simulated observations."""

    @property
    def variable_rows(self) -> IntArray:
        """The index in the particle array of the row of each reported variable."""

    @property
    def observation_rows(self) -> IntArray:
        """The index in the particle array of the simulated value of each observed column."""


class ModelProgram(Protocol):
    """A model's boxes, which read their arguments from the field `model` of the filter's state."""

    @property
    def propagate(self) -> Lens:
        """The box that advances the particles over one time interval."""

    @property
    def weigh(self) -> Lens:
        """The box that adds the log-density of a row's measurements to the log-weights."""

    @property
    def observe(self) -> Lens:
        """The box that draws simulated observations for each particle."""

    @property
    def preview(self) -> Lens:
        """The box that draws observations without advancing the random key or recording errors."""

    @property
    def layout(self) -> ParticleLayout:
        """The assignment of the model's variables to rows of the particle array."""

    @property
    def tape_layout(self) -> TapeLayout:
        """The arrangement of measurement and input columns in the filter's input table."""

    @property
    def varying_parameters(self) -> Sequence[str]:
        """The names of the parameters that have a separate value in each particle."""

    @property
    def step_cost_nanoseconds(self) -> float:
        """The approximate time for one step of one particle."""

    @property
    def step_overhead_nanoseconds(self) -> float:
        """The approximate time for which one step blocks Ctrl-C, however few the particles."""

    def find_partition(
        self, parameters: FloatArray, by_stratum: bool, /
    ) -> ParticlePartition | None:
        """Return the independent components at `parameters`, or None unless two are observed.

        If `by_stratum`, they are divided further. Given `log_weights` (streams * N), the `weigh`
        of a program with a partition adds each observed column's terms to its own part.
        """

    def split_parameters(self, parameters: FloatArray, by_stratum: bool, /) -> SplitProgram | None:
        """Return the program in which each block has copies of the varying parameters, if any."""

    def plan_rows(self, parameters: FloatArray, /) -> RowPlan:
        """Return the rows that a filter need not keep whole if it only summarises them."""

    def build_kernel_arguments(
        self,
        parameters: FloatArray,
        timeline: SeriesTimeline,
        n_kept: int,
        n_particles: int,
        row_plan: RowPlan = ...,
        /,
    ) -> Any:
        """Return the parameters and buffers that the boxes read from the state field `model`.

        Its `error_records` are all 0 until a box finds an error.
        """


class SplitProgram(NamedTuple):
    """A `program` for the likelihood, whose varying parameters each belong to one block.

    `parameter_indices` say which of the original varying parameters each is a copy of. The rows of
    `partition` are those that the likelihood needs, and then the copies.
    """

    program: ModelProgram
    partition: ParticlePartition
    parameter_indices: IntArray


class ContinuousSystem(Protocol):
    """A validated `model` of any family whose state is a vector of real numbers."""

    @property
    def model(self) -> Any:
        """The object that the user gave, or that was read from a model file."""

    @property
    def timeline_spec(self) -> TimelineSpec:
        """The model's time settings, observed columns and inputs, for aligning it with data."""

    @property
    def parameter_spec(self) -> ParameterSpec:
        """The model's parameter values and priors, with their source locations for messages."""

    @property
    def state_names(self) -> tuple[str, ...]:
        """The names of the state variables, including hidden ones."""

    @property
    def reported_names(self) -> tuple[str, ...]:
        """The names of the variables that appear in result tables of states."""

    @property
    def is_stochastic(self) -> bool:
        """Whether anything but the observations is random."""

    @property
    def dynamics(self) -> Dynamics:
        """How the model's results depend on its step."""

    @property
    def step_choice(self) -> StepChoice | None:
        """The step that was assigned, if the model gives none."""

    @property
    def is_adaptive(self) -> bool:
        """Whether an adaptive solver replaces the fixed steps of the model's equations."""

    @property
    def integrated_names(self) -> tuple[str, ...]:
        """The stored variables in which the error of a step is measured."""

    @property
    def is_compiled(self) -> bool:
        """Whether the model's boxes can be compiled with the filter into one native loop."""

    @property
    def is_on_gpu(self) -> bool:
        """Whether its boxes are `DeviceBox` placeholders. It then has an attribute `cpu_system`."""

    @property
    def can_observe(self) -> bool:
        """Whether the model can draw its observations."""

    @property
    def names_used_after_initialisation(self) -> Collection[str]:
        """Names that include every parameter that affects more than the initial state."""

    @property
    def names_used_in_forecasts(self) -> Collection[str]:
        """Names that include every parameter that can change a forecast's reported values."""

    def get_program(
        self, tape_layout: TapeLayout, varying: tuple[str, ...], deterministic: bool
    ) -> ModelProgram:
        """Return the transition and observation boxes, with `varying` parameters per particle."""

    def get_kalman_program(self, tape_layout: TapeLayout, reports_all: bool) -> KalmanProgram | str:
        """Return the model's linear-Gaussian form, or a message that says why it has none.

        Unless it `reports_all`, the form has only the variables that the likelihood needs.
        """

    def assign_step(self, choice: StepChoice) -> ContinuousSystem:
        """Return the system that runs with `choice`, for a model that gives no step."""

    def find_failed_particles(self, arguments: Any) -> list[int]:
        """Return the particles that are known to have caused the errors in kernel `arguments`.

        It is empty unless a run without them would leave the other particles' values unchanged.
        """

    def validate_timeline(self, timeline: SeriesTimeline) -> None:
        """Raise `InputError` if the model cannot run over `timeline`."""

    def assign_initial_values(self, values: Mapping[str, float]) -> ContinuousSystem:
        """Return the system in which the state variables in `values` start at them."""

    def build_model(self, settings: Mapping[str, ParameterSetting]) -> Any:
        """Return a copy of the model definition whose parameters have `settings`."""

    def list_unmeasured_states(self) -> list[str] | None:
        """Return the state variables that no column measures, or None if that is not known."""

    def describe_structure(self, digest_version: int) -> tuple[str, list[object]]:
        """Return text and Python code that identify the model without its parameter values."""

    def build_domain_error(
        self, program: Any, timeline: SeriesTimeline, arguments: Any, particles: FloatArray
    ) -> ModelDomainError:
        """Return the error that a run of `program` recorded in its kernel `arguments`."""

    def diagnose_impossible_row(
        self, program: Any, timeline: SeriesTimeline, arguments: Any, row: int
    ) -> tuple[str | None, str]:
        """Return the column, if known, that has zero likelihood at `row`, and a message."""
