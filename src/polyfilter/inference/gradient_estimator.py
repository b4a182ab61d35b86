"""`fit --method gradient`: multistart L-BFGS on an exact likelihood, and its profiles."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.inference import multistart
from polyfilter.inference.curvature import compute_standard_errors
from polyfilter.inference.other_optima import select_other_optima
from polyfilter.inference.profile_likelihood import TransformedProfile
from polyfilter.inference.quasi_newton import create_search_state, get_best_evaluation
from polyfilter.protocols.exact_likelihood import ExactLikelihood, ExactLikelihoodModel
from polyfilter.protocols.options import FitOptions
from polyfilter.protocols.outputs import PointEstimate, SearchConvergence, SearchTrace
from polyfilter.protocols.targets import ProgressReporter

GRADIENT_METHOD = "gradient"


class GradientEstimator:
    """The `Estimator` that runs L-BFGS from screened starts, until they agree."""

    def estimate_parameters(
        self, model: ExactLikelihoodModel, options: FitOptions, run: RunContext
    ) -> PointEstimate[FloatArray]:
        """Return the maximum-likelihood estimate with its standard errors."""
        if options.budget is not None and options.budget < 2:
            raise InputError(f"--budget must be at least 2 for L-BFGS; got {options.budget}.")
        likelihood = model.build_exact_likelihood(run)
        state = multistart.run_multistart(likelihood, options.budget, run)
        points, values, pass_counts = _concatenate_evaluations(state)
        if values.max() == -math.inf:
            raise model.build_impossible_error("fit", 1, run)
        best = points[np.argmax(values)]
        standard_errors, error_pass_count = compute_standard_errors(likelihood, best)
        constrained = likelihood.transform.to_constrained(points.T).T
        optima = (get_best_evaluation(search) for each in state["rounds"] for search in each)
        return PointEstimate(
            likelihood.transform.to_constrained(best),
            GRADIENT_METHOD,
            SearchTrace(list(likelihood.names), constrained, values, pass_counts.cumsum()),
            convergence=SearchConvergence(
                multistart.is_confirmed(state["rounds"]),
                sum(map(len, state["rounds"])),
                len(multistart.list_agreeing_searches(state["rounds"])),
                state["budget"],
            ),
            standard_errors=standard_errors,
            other_optima=select_other_optima(optima, likelihood.transform),
            extra_pass_count=int(pass_counts.sum()) - len(values) + error_pass_count,
        )

    def build_wiring(self) -> poly.Lens:
        """Return the machine of the rounds, for drawing a diagram. It cannot be run."""
        return multistart.build_multistart_machine(cast(Any, None), 1, cast(Any, None))


GRADIENT_ASCENT = GradientEstimator()


@dataclass(frozen=True)
class GradientProfile(TransformedProfile):
    """The `ProfileTarget` that maximises `likelihood` by L-BFGS."""

    likelihood: ExactLikelihood
    iteration_count = None

    def evaluate_peak(self, key: int, report: ProgressReporter) -> list[float]:
        """Return the log-likelihood at `peak`, which is exact."""
        return [float(self.likelihood.evaluate_points(self.peak[None])[0])]

    def maximise_others(
        self, start: FloatArray, index: int, key: int, report: ProgressReporter
    ) -> tuple[FloatArray, float, int]:
        """Maximise the likelihood from `start`, with unknown `index` fixed.

        Return the point, its log-likelihood and the number of passes over the data.
        """
        budget = 10 * multistart.count_search_evaluations(self.likelihood)
        state = create_search_state(start, budget, np.arange(len(start)) != index)
        state = multistart.run_local_search(self.likelihood, report, state)
        return *get_best_evaluation(state), int(state["pass_counts"].sum())


def _concatenate_evaluations(state: poly.State) -> list[Any]:
    """Return the points, values and pass counts of all evaluations of a multistart `state`."""
    parts = []
    for (points, values), searches in zip(state["screenings"], state["rounds"], strict=True):
        parts.append((points, values, np.ones(len(values), np.int64)))
        parts += [
            (search["points"], search["values"], search["pass_counts"]) for search in searches
        ]
    return [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
