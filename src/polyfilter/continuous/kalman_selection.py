"""The choice between the Kalman filter and a particle filter."""

from dataclasses import replace

from polyfilter.continuous.bound_model import BoundModel
from polyfilter.errors import InputError
from polyfilter.protocols.options import FilterOptions
from polyfilter.timeline.tape import TermKind
lazy from polyfilter.continuous.kalman_model import KalmanBoundModel

KALMAN_FILTER_NAME = "kalman"


def select_kalman_filter(bound: BoundModel, options: FilterOptions) -> BoundModel:
    """Return `bound` with the Kalman filter if `options` name it, or leave it free and it applies.

    Raises `InputError` if they name it and the model is not linear-Gaussian.
    """
    is_requested = options.name == KALMAN_FILTER_NAME
    if is_requested and (options.particle_count or options.resampling):
        option = "particles" if options.particle_count else "resampling"
        raise InputError(f"{option} does not apply to the Kalman filter, which is exact. Omit it.")
    if not (is_requested or (options == FilterOptions() and bound.system.is_stochastic)):
        return bound
    obstacle = _find_obstacle(bound)
    if obstacle and is_requested:
        raise InputError(f"{obstacle}, so the Kalman filter does not apply. Use --filter auto.")
    if obstacle:
        return bound
    kalman = object.__new__(KalmanBoundModel)
    vars(kalman).update(
        vars(bound), filter_spec=replace(bound.filter_spec, name=KALMAN_FILTER_NAME)
    )
    return kalman


def _find_obstacle(bound: BoundModel) -> str | None:
    """Return a message about the first equation or column that is not linear-Gaussian, if any."""
    for term in bound.tape_layout.terms:
        if term.kind != TermKind.DENSITY:
            return f"{bound.data.source}: '{bound.streams[term.stream]}' has censored values"
    program = bound.system.get_kalman_program(bound.tape_layout, reports_all=True)
    return program if isinstance(program, str) else None
