"""Data sets simulated from a result's parameters, for predictive checks."""

import numpy as np

from polyfilter.continuous.outputs import ModelDomainError
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.filters.filter_pass import ParticleFilterSpec
from polyfilter.inference.thinning import select_spaced_indices
from polyfilter.protocols.continuation import Continuation
from polyfilter.random.streams import derive
from polyfilter.scoring.predictive_checks import PredictiveChecks, compare_statistics

_DATA_SET_COUNT, _MIN_DATA_SET_COUNT, _MAX_CELL_COUNT = 400, 40, 2e7
_MAX_PARAMETER_DRAW_COUNT = 100


def check_predictions(
    problem: ContinuousProblem, continuation: Continuation, seed: int
) -> PredictiveChecks | None:
    """Compare the data with simulations from the start, under any posterior in `continuation`.

    Return None if the model cannot simulate them, or they are too large to hold.
    """
    bound = problem.bound
    cell_count = problem.row_count * (len(bound.variables) + len(bound.streams) + 2)
    count = min(_DATA_SET_COUNT, int(_MAX_CELL_COUNT / cell_count))
    if count < _MIN_DATA_SET_COUNT or not problem.can_observe:
        return None
    bound = bound.copy_with_attributes(
        filter_spec=ParticleFilterSpec(compiled=bound.system.is_compiled)
    )
    vectors = [problem.values]
    if stored := continuation.model_state.get("posterior"):
        indices = select_spaced_indices(
            len(stored["points"]), min(_MAX_PARAMETER_DRAW_COUNT, count)
        )
        vectors = [
            bound.parameters.build_values(
                dict(zip(stored["priors"], point, strict=True)), vectors[0]
            )
            for point in stored["points"][indices]
        ]
    runs = []
    for index, values in enumerate(vectors):
        key = derive(seed, "predictive checks", index)
        try:
            outputs = bound.simulate_paths(values, key, count // len(vectors))
        except ModelDomainError:
            continue
        runs.append([output.observation_paths.copy() for output in outputs])
    if len(runs) * (count // len(vectors)) < _MIN_DATA_SET_COUNT:
        return None
    observed = [
        np.where(line.measurements.censoring[:, 0], np.nan, line.measurements.values[:, 0])
        for line in bound.timelines
    ]
    simulated = [np.concatenate(paths, axis=2) for paths in zip(*runs, strict=True)]
    return compare_statistics(bound.streams, observed, simulated)
