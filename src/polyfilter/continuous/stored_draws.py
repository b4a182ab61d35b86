"""The stored draws of a posterior, each with the key that reproduces its hidden states."""

import math
from functools import partial
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.continuous.bound_model import BoundModel
from polyfilter.continuous.outputs import FilterOutput, ModelDomainError
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.execution.context import RunContext
from polyfilter.execution.filter_options import FilterExecutionOptions
from polyfilter.inference.key_renewal import renew_key
from polyfilter.protocols.continuation import Continuation
from polyfilter.random.streams import make_generator

STORED_DRAW_COUNT = 400
_MAX_REPLAY_DIFFERENCE = 1e-3
_MAX_PATHS_PER_DRAW, _MAX_PATH_CELLS = 8, 2e7


class StoredPosterior(TypedDict):
    """The keys are part of the stored format. `effort` holds the options that `sample` had.

    `method` is present if the user chose one.
    """

    priors: dict[str, str]
    points: FloatArray
    keys: IntArray
    n_particles: int
    log_likelihoods: FloatArray
    warnings: list[str]
    effort: dict[str, int | None]
    method: NotRequired[str]


class ParameterDraw(NamedTuple):
    """A parameter vector, with the arguments of the filter run that its chain accepted."""

    bound: BoundModel
    values: FloatArray
    key: int
    particle_count: int
    execution: FilterExecutionOptions


def load_draws(
    problem: ContinuousProblem, posterior: StoredPosterior, run: RunContext
) -> list[ParameterDraw]:
    """Return the draws of `posterior`. An unknown that has since been set keeps that value."""
    names, unknowns, defaults = list(posterior["priors"]), problem.unknowns, problem.values
    execution = FilterExecutionOptions(1, run.make_reporter("recovering states", problem.row_count))
    draws = []
    for point, key in zip(posterior["points"], posterior["keys"].tolist(), strict=True):
        drawn = {name: value for name, value in zip(names, point, strict=True) if name in unknowns}
        values = problem.bound.parameters.build_values(drawn, defaults)
        draws.append(ParameterDraw(problem.bound, values, key, posterior["n_particles"], execution))
    return draws


def list_integrated_names(problem: ContinuousProblem, previous: Continuation | None) -> list[str]:
    """Return the unknowns that `filter` infers: those with no `value`, or in a posterior."""
    model_state = previous.model_state if previous else {}
    if "posterior" in model_state and "populations" not in model_state:
        return list(problem.unknowns)
    inferred = model_state.get("posterior", {}).get("priors", {})
    entries = problem.bound.parameters.unknowns
    return [name for name in problem.unknowns if entries[name].value is None or name in inferred]


def format_priors(problem: ContinuousProblem) -> dict[str, str]:
    """Return the prior of each unknown as text."""
    return {name: str(prior) for name, prior in problem.unknowns.items()}


def draw_stored_paths(
    problem: ContinuousProblem, posterior: StoredPosterior, run: RunContext
) -> tuple[list[FloatArray], StoredPosterior]:
    """Return each draw's trajectories (rows, variables, paths), and `posterior` as it replays.

    Its log-likelihoods may be NaN if unknown. A key that gives another value is renewed.
    """
    draw_paths = partial(_draw_paths, count_paths_per_draw(problem, len(posterior["keys"])))
    accepted = np.where(problem.is_likelihood_noisy, posterior["log_likelihoods"], math.nan)
    tasks = list(zip(load_draws(problem, posterior, run), accepted, strict=True))
    paths, keys, log_likelihoods = zip(*run.map_tasks(draw_paths, tasks), strict=True)
    replayed = posterior.copy()
    replayed["keys"], replayed["log_likelihoods"] = np.array(keys), np.array(log_likelihoods)
    return list(paths), replayed


def count_paths_per_draw(problem: ContinuousProblem, draw_count: int) -> int:
    """Return how many trajectories to take from each of `draw_count` draws, within memory."""
    cell_count = draw_count * problem.row_count * len(problem.bound.variables)
    return int(np.clip(_MAX_PATH_CELLS / cell_count, 1, _MAX_PATHS_PER_DRAW))


def replay_filter(draw: ParameterDraw, **outputs: Any) -> FilterOutput | None:
    """Repeat the filter run of `draw` with `outputs`. Return None if it fails, as on other data."""
    arguments = draw.values, draw.key, draw.particle_count, draw.execution
    try:
        output = draw.bound.run_filter(*arguments, **outputs)
    except ModelDomainError:
        return None
    return None if output.impossible_observations else output


def _estimate_log_likelihood(draw: ParameterDraw, key: int) -> float:
    """Return the log-likelihood of a filter run of `draw` with another `key`."""
    output = replay_filter(draw._replace(key=key))
    return output.log_likelihood if output else -math.inf


def _draw_paths(
    path_count: int, task: tuple[ParameterDraw, float]
) -> tuple[FloatArray, int, float]:
    """Return trajectories (rows, variables, `path_count`), and their key and log-likelihood.

    `task` is a draw with the log-likelihood that its sampler accepted.
    """
    draw, accepted = task
    output = replay_filter(draw, path_count=path_count)
    if output is None or abs(output.log_likelihood - accepted) > _MAX_REPLAY_DIFFERENCE:
        key = renew_key(partial(_estimate_log_likelihood, draw), draw.key)
        draw = draw._replace(key=key)
        output = replay_filter(draw, path_count=path_count)
    assert output is not None, "The sampler accepted a run with these parameters."
    paths = np.concatenate([np.asarray(series.paths) for series in output.series])
    # Paths come in the order of their particles, and any one of them must be a fair draw.
    order = make_generator(draw.key).permutation(path_count)
    return paths[..., order], draw.key, output.log_likelihood
