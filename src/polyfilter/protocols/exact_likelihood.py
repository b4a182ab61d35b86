"""The view of a model that gradient methods work on."""

from collections.abc import Sequence
from typing import Protocol, Self

from polyfilter.arrays import FloatArray
from polyfilter.execution.context import RunContext
from polyfilter.parameters.transforms import PriorTransform
from polyfilter.protocols.model import ParticleParameterModel


class ExactLikelihood(Protocol):
    """A log-likelihood without Monte Carlo error, over unconstrained points."""

    @property
    def names(self) -> Sequence[str]:
        """The names of the unknowns, in the order of a point's entries."""

    @property
    def transform(self) -> PriorTransform:
        """The transform between the unknowns' values and the unconstrained scale."""

    @property
    def start(self) -> FloatArray:
        """The unconstrained point of the values that the model gives its unknowns."""

    @property
    def is_continuous(self) -> bool:
        """Whether the log-likelihood has no jumps, of which a gradient would say nothing."""

    @property
    def is_differenced(self) -> bool:
        """Whether the gradient is by finite differences, whose cost grows with the unknowns."""

    @property
    def gradient_nanoseconds(self) -> float:
        """The approximate time of one `compute_gradient` call."""

    @property
    def gradient_pass_count(self) -> int:
        """The passes over the data in one `compute_gradient` call."""

    def prepare_gradients(self, count: int) -> Self:
        """Return a likelihood with the same values, compiled if `count` gradients repay that."""

    def evaluate_points(self, points: FloatArray) -> FloatArray:
        """Return the log-likelihood at each of `points` (count, unknowns)."""

    def compute_gradient(self, point: FloatArray) -> tuple[float, FloatArray]:
        """Return the log-likelihood at `point` and its finite gradient, which is 0 at -inf."""


class ExactLikelihoodModel(ParticleParameterModel, Protocol):
    """A model with `Capability.EXACT_LIKELIHOOD`."""

    def build_exact_likelihood(self, run: RunContext) -> ExactLikelihood:
        """Return the log-likelihood over the unknowns, with its gradient."""
