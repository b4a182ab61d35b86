"""What a filter pass asks of a device, and what it gets back."""

from collections.abc import Callable
from typing import Any, NamedTuple

from polyfilter.arrays import FloatArray
from polyfilter.backends.cuda.model_kernels import ModelKernels


class WalkLayout(NamedTuple):
    """The particle rows of the parameters that IF2 perturbs, and a key of their transforms."""

    unconstrained_rows: tuple[int, ...] = ()
    constrained_rows: tuple[int, ...] = ()
    transform_key: bytes = b""


class BatchSpec(NamedTuple):
    """What the filters of one batch have in common.

    Their particles have `variable_count` rows, of which the model writes the first `kept_count`.
    A filter that `simulates` draws each row's observations instead of weighting by them, and one
    that `previews` draws them beforehand. It summarises the first `summarised_count` rows.
    """

    kernels: ModelKernels
    particle_count: int
    variable_count: int
    kept_count: int
    simulates: bool = False
    previews: bool = False
    summarised_count: int = 0
    summarises_as_draws: bool = False
    tracks_error: bool = False
    walk: WalkLayout = WalkLayout()

    @property
    def carried_rows(self) -> list[int]:
        """The rows that neither the model nor the walk writes, and which are only resampled."""
        written = {*self.walk.unconstrained_rows, *self.walk.constrained_rows}
        return [row for row in range(self.kept_count, self.variable_count) if row not in written]


class HostPopulation(NamedTuple):
    """The arrays from which a filter starts, and which receive its final population.

    After a collapse, `particles` (rows, N) are those that entered the row that collapsed.
    """

    particles: FloatArray
    log_weights: FloatArray
    weights: FloatArray


class FilterRequest(NamedTuple):
    """One filter over one series. Without a `population`, its tape must begin with a restart.

    `walk` is a `ParameterRandomWalk`, and `error_tracker` is updated in place. `history`
    receives the particles, weights and ancestors of every row, and `report_progress` the number
    of finished rows.
    """

    tape: FloatArray
    knots: FloatArray
    curve_offsets: Any
    parameters: FloatArray
    key: int
    log_likelihood: float = 0.0
    ess: float = 0.0
    population: HostPopulation | None = None
    walk: Any = None
    error_tracker: FloatArray | None = None
    history: Any = None
    report_progress: Callable[[int], None] | None = None


class FilterResponse(NamedTuple):
    """A filter's state after `row_count` rows. After a collapse, `key` is that of the last row.

    `journal` (rows, 2) has each row's increment and ESS, and `summaries` a row for each too.
    """

    log_likelihood: float
    ess: float
    key: int
    row_count: int
    journal: FloatArray
    summaries: FloatArray
