"""The posterior around a fit, from which a forecast takes its parameter uncertainty."""

import numpy as np

from polyfilter.continuous.fitted_values import list_other_optima
from polyfilter.continuous.posterior_target import ContinuousPosterior
from polyfilter.continuous.stored_draws import STORED_DRAW_COUNT, StoredPosterior, format_priors
from polyfilter.inference.importance_sampling import sample_around_optima
from polyfilter.protocols.continuation import Continuation


def approximate_posterior(
    target: ContinuousPosterior, previous: Continuation | None
) -> StoredPosterior | None:
    """Return importance-resampled draws around the optima of the fit behind `previous`.

    Return None if an unknown has no estimate, or if the weights degenerate.
    """
    problem = target.problem
    if previous is None or not problem.unknowns.keys() <= previous.assignments.keys():
        return None
    optima = previous.assignments, *list_other_optima(previous)
    points = [np.array([values[name] for name in problem.unknowns]) for values in optima]
    draws = sample_around_optima(target, points, STORED_DRAW_COUNT, target.run)
    if draws is None:
        return None
    return StoredPosterior(
        priors=format_priors(problem),
        points=target.build_posterior(2).to_point(draws.positions.T).T,
        keys=draws.keys,
        n_particles=draws.particle_count,
        log_likelihoods=draws.log_likelihoods,
        warnings=[],
        effort={"particles": target.particle_count, "iterations": None, "chains": None},
    )
