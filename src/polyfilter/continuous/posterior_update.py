"""An earlier posterior, updated to the present rows, model and settings.

Each draw keeps the key of the filter run that its chain accepted. Repeating that run gives a new
likelihood, whose ratio to the old is the draw's importance weight: the reweighting step of SMC²
(Chopin, Jacob and Papaspiliopoulos, 2013). Where the weights degenerate, the sampler runs again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polyfilter.continuous.outputs import FilterOutput
from polyfilter.continuous.problem import ContinuousProblem
from polyfilter.continuous.stored_draws import (
    ParameterDraw,
    StoredPosterior,
    format_priors,
    load_draws,
    replay_filter,
)
from polyfilter.errors import InputError
from polyfilter.execution.context import RunContext
from polyfilter.filters.resamplers import draw_systematic

_MIN_ESS_FRACTION = 0.5
_RESAMPLED_WARNING = (
    "The earlier posterior does not suit the present rows, model, settings or release, so `sample` "
    "was run again."
)


class UpdatedPosterior(NamedTuple):
    """Equally weighted `draws` with their filter `outputs`, and their `source` posterior."""

    draws: list[ParameterDraw]
    outputs: list[FilterOutput]
    source: StoredPosterior
    warnings: list[str]


@dataclass(frozen=True)
class PosteriorUpdater:
    """Updates `stored` to `problem`. `sample_again` repeats the run that gave a posterior."""

    problem: ContinuousProblem
    stored: StoredPosterior
    sample_again: Callable[[StoredPosterior], StoredPosterior]
    run: RunContext

    def update_draws(self) -> UpdatedPosterior:
        """Return the stored draws reweighted to the current data, with their filter outputs.

        If the priors changed or the importance weights degenerate, the sampler runs again.
        """
        has_same_priors = format_priors(self.problem).items() <= self.stored["priors"].items()
        if has_same_priors and (updated := self._reweight_draws(self.stored)):
            return updated
        updated = self._reweight_draws(self.sample_again(self.stored))
        if updated is None:
            raise InputError(
                f"{self.problem.bound.system.model.source}: one seed gives different runs. Draw "
                "only from the `random` that each function is given."
            )
        return updated._replace(warnings=[_RESAMPLED_WARNING, *updated.warnings])

    def _reweight_draws(self, stored: StoredPosterior) -> UpdatedPosterior | None:
        """Resample the draws of `stored` by their importance weights; None if those degenerate."""
        draws = load_draws(self.problem, stored, self.run)
        # The first runs on the main thread, so that Ctrl-C can interrupt its compilation.
        outputs = [replay_filter(draws[0]), *self.run.map_tasks(replay_filter, draws[1:])]
        log_weights = np.array(
            [output.log_likelihood if output else -math.inf for output in outputs]
        )
        log_weights -= stored["log_likelihoods"]
        if log_weights.max() == -math.inf:
            return None
        weights = np.exp(log_weights - np.logaddexp.reduce(log_weights))
        if 1 / np.square(weights).sum() < _MIN_ESS_FRACTION * len(draws):
            return None
        ancestors = np.empty(len(draws), np.int64)
        draw_systematic(weights, ancestors, 0.5)
        pairs = [(draws[index], output) for index in ancestors if (output := outputs[index])]
        resampled = [draw for draw, _ in pairs], [output for _, output in pairs]
        return UpdatedPosterior(*resampled, stored, stored["warnings"])
