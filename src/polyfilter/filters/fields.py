"""The state fields of a particle filter, and the constructor of boxes that operate on them.

With N particles, `particles` has one column each and as many rows as the model needs.

| Field | Holds |
|---|---|
| `history` | A `History` of past particles; empty unless a history was requested |
| `key` | The random key; a box that draws splits it and returns the next |
| `log_weights` | (N) summing to one after `normalise` |
| `particles`, `spare` | (rows, N) the population, and a buffer for the next one |
| `transient_rows` | The start and stop of rows that are rewritten, and so need no resampling |
| `row_plan` | A `RowPlan` of the rows whose summaries need no pass over the particles |
| `weights`, `ess` | (N) the weights at the last `normalise`, and their effective sample size |
| `ancestors` | (N) the parent of each particle at the last resampling |
| `look_ahead` | (N) the log-weights of an auxiliary filter's first stage |
| `model` | Data for the model's boxes: parameters, rules, scratch space |
| `increment`, `least_ess` | The log-likelihood and the smallest ESS of this step so far |
| `log_likelihood`, `step` | Totals over the finished steps |
| `journal` | A `Journal` with one entry a step |
| `error_tracker` | The state of `likelihood_error`, in a run that estimates its variance |
| `partition`, `blocks` | A block filter's `ParticlePartition` and `BlockWeights` |
| `policy` | The look-ahead filter's `LookAheadPolicy` |

The input is one `row` of the tape. Its entry `RESTART` is 1 where a new series begins, and the
rest belongs to the model.
"""

from typing import Any, NamedTuple

import numpy as np

from polyfilter import poly
from polyfilter.arrays import FloatArray, IntArray
from polyfilter.compiler import Stage
from polyfilter.poly import Named

RESTART = 0
OBSERVATIONS = Named("O")

# The first four are the parts of eq. 3.1. Scratch space adds no information, and counts as 1.
FIELDS = {
    "history": Named("(List ◁ S^N)"),
    "key": Named("R"),
    "log_weights": Named("Δ_N"),
    "particles": Named("S^N"),
    "ancestors": Named("N^N"),
    "look_ahead": Named("ℝ^N"),
    "model": Named("Θ"),
    "journal": Named("(List ◁ ℝ^m)"),
    "log_likelihood": Named("ℝ"),
    "step": Named("ℕ"),
    "error_tracker": Named("ℝ^K"),
    "partition": Named("B^m"),
    "blocks": Named("Δ_N^B"),
    "policy": Named("Ψ"),
} | dict.fromkeys(
    ("spare", "transient_rows", "row_plan", "weights", "ess", "increment", "least_ess"), Named("1")
)


class Journal(NamedTuple):
    """Per step: log p(y_k | y_1:k-1), the minimum ESS, and the output of the `summarise` box.

    `summaries` (steps, columns) has no rows if only the likelihood is requested.
    """

    increments: FloatArray
    ess: FloatArray
    summaries: FloatArray


class History(NamedTuple):
    """Per step: the particles (steps, rows, N), their weights and their ancestors (steps, N).

    With fewer entries than the tape has rows, it is a ring buffer.
    """

    particles: Any
    weights: FloatArray
    ancestors: IntArray


class RowPlan(NamedTuple):
    """By leading particle row: the row whose summary, times `scales`, is its own, or is shared.

    Only a row that is its own source must hold every particle. One with `SHARED_SOURCE` holds the
    value of all particles in its first entry. Rows past the end of `sources` are their own sources.
    """

    sources: IntArray
    scales: FloatArray


SHARED_SOURCE = -1
EMPTY_ROW_PLAN = RowPlan(np.empty(0, np.int64), np.empty(0))


def box(update: Stage, returns: str | tuple[str, ...] = ()) -> poly.Lens:
    """Wrap the function `update` as a Poly box: one composable step of a particle filter.

    Its parameters name the state `FIELDS` that it reads, and `row` is the input. `update` modifies
    arrays in place, and returns new values for the fields in `returns`.
    """
    return poly.box(update, FIELDS, returns, takes=("row", OBSERVATIONS))
