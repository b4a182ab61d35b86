"""The parameter draws over which a nowcast or a comparison of scenarios averages."""

from typing import NamedTuple

from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.continuous.stored_draws import ParameterDraw
from polyfilter.execution.context import RunContext
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.random.streams import make_generator

_TOTAL_PARTICLE_COUNT, _MIN_PARTICLE_COUNT = 20_000, 2_000
_PRIOR_DRAW_COUNT = 400


class ParameterDraws(NamedTuple):
    """Equally weighted `draws`, from `member_count` parameter vectors."""

    draws: list[ParameterDraw]
    member_count: int
    warnings: list[str]


def rebind_draw(draw: ParameterDraw, bound: BoundModel, min_particle_count: int) -> ParameterDraw:
    """Return `draw` for the bootstrap filter of `bound`, a model that may have more parameters."""
    count = max(draw.particle_count, min_particle_count)
    # The particle count of any other filter says nothing about what the bootstrap filter needs.
    is_bootstrap = draw.bound.uses_particles and draw.bound.filter_spec.is_builtin_bootstrap
    has_same_step = draw.bound.system.step_choice == bound.system.step_choice
    if bound.system.is_stochastic and not (is_bootstrap and has_same_step):
        count = max(count, _MIN_PARTICLE_COUNT)
    values = dict(zip(draw.bound.parameters.names, draw.values.tolist(), strict=True))
    return draw._replace(
        bound=bound, values=bound.parameters.build_values(values), particle_count=count
    )


def create_fixed_draws(
    problem: ContinuousProblem,
    particle_count: int | None,
    draw_count: int,
    run: RunContext,
) -> ParameterDraws:
    """Return `draw_count` independent filter runs at the values of `problem`."""
    particle_count = particle_count or max(_TOTAL_PARTICLE_COUNT // draw_count, _MIN_PARTICLE_COUNT)
    if not problem.is_stochastic:
        particle_count = 1
    execution = FilterExecutionOptions(1, run.make_reporter("recovering states", problem.row_count))
    keys, values = (
        (run.derive_key("fixed draw", index) for index in range(draw_count)),
        problem.values,
    )
    draws = [ParameterDraw(problem.bound, values, key, particle_count, execution) for key in keys]
    return ParameterDraws(draws, 1, [])


def draw_from_priors(problem: ContinuousProblem, run: RunContext) -> ParameterDraws:
    """Return draws of the unknowns of `problem` from their priors, for a run without data."""
    if not problem.unknowns:
        return create_fixed_draws(problem, 1, 1, run)
    generator, draws = make_generator(run.derive_key("prior draws")), []
    points = {
        name: prior.distribution.rvs(_PRIOR_DRAW_COUNT, random_state=generator).tolist()
        for name, prior in problem.unknowns.items()
    }
    for index, draw in enumerate(create_fixed_draws(problem, 1, _PRIOR_DRAW_COUNT, run).draws):
        drawn = {name: values[index] for name, values in points.items()}
        draws.append(
            draw._replace(values=problem.bound.parameters.build_values(drawn, draw.values))
        )
    return ParameterDraws(draws, len(draws), [])
