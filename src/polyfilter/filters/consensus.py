"""The division of a parameter swarm between blocks, and its reunion after a pass.

An unknown that several blocks use has a copy in each. The copies are combined by their precisions,
as in consensus Monte Carlo (Scott et al., 2016), so informative blocks count for more.
"""

from typing import NamedTuple

import numpy as np

from polyfilter.arrays import FloatArray, IntArray
from polyfilter.filters.linearisation import multiply_columns, sum_outer_products

# Spreading a copy any wider would take it to the tails of its prior.
_MAX_SPREAD_SD = 0.7
# This fraction of the perturbation's variance keeps the precision of a collapsed copy finite.
_VARIANCE_FLOOR = 0.01


class SwarmCopies(NamedTuple):
    """For each row of a divided swarm, the index of its unknown and its block, by block."""

    unknowns: IntArray
    blocks: IntArray

    def list_block_rows(self) -> list[IntArray]:
        """Return the rows of each block that has any."""
        return [np.flatnonzero(self.blocks == block) for block in np.unique(self.blocks)]


def divide_swarm(
    swarm: FloatArray, covariance: FloatArray, copies: SwarmCopies
) -> tuple[FloatArray, FloatArray]:
    """Return the rows of `copies` from `swarm`, and a square root of their walk's covariance.

    An unknown with k copies has up to k times its variance in each, since each sees only a part of
    the data. The blocks' walks are independent.
    """
    unknowns, values = copies.unknowns, swarm[copies.unknowns]
    sds = np.maximum(np.sqrt(covariance.diagonal()[unknowns]), 1e-12)
    scales = np.clip(_MAX_SPREAD_SD / sds, 1.0, np.sqrt(np.bincount(unknowns)[unknowns]))
    spread = np.flatnonzero(scales > 1)
    means = values[spread].mean(axis=1, keepdims=True)
    values[spread] = means + scales[spread, None] * (values[spread] - means)
    root = np.zeros((len(unknowns), len(unknowns)))
    for rows in copies.list_block_rows():
        block_covariance = covariance[np.ix_(unknowns[rows], unknowns[rows])]
        is_free = block_covariance.diagonal() > 0
        factor = np.linalg.cholesky(block_covariance + np.diag(~is_free))
        root[np.ix_(rows, rows)] = (is_free * scales[rows])[:, None] * factor
    return values, root


def unite_swarm(
    values: FloatArray, covariance: FloatArray, copies: SwarmCopies, swarm: FloatArray
) -> None:
    """Write to `swarm` the consensus of the equally weighted `values` of `copies`.

    The columns of different blocks must be independent. An unknown without variance is unchanged.
    """
    if len(np.unique(copies.unknowns)) == len(values):
        swarm[copies.unknowns] = values
        return
    variances = covariance.diagonal()
    precision, totals = np.zeros_like(covariance), np.zeros_like(swarm)
    for rows in copies.list_block_rows():
        rows = rows[variances[copies.unknowns[rows]] > 0]
        unknowns, centred = copies.unknowns[rows], values[rows] - values[rows].mean(1)[:, None]
        block_precision = np.linalg.inv(
            sum_outer_products(centred, centred) / swarm.shape[1]
            + np.diag(_VARIANCE_FLOOR * variances[unknowns])
        )
        precision[np.ix_(unknowns, unknowns)] += block_precision
        totals[unknowns] += multiply_columns(block_precision, values[rows])
    free = np.flatnonzero(precision.diagonal())
    swarm[free] = multiply_columns(np.linalg.inv(precision[np.ix_(free, free)]), totals[free])
