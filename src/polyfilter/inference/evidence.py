"""The model evidence of SMC populations, with a standard error from their genealogy."""

import math
from collections.abc import Sequence

import numpy as np

from polyfilter import poly
from polyfilter.inference.parameter_particles import ORIGIN_ROW


def pool_log_evidence(populations: Sequence[poly.State]) -> tuple[float, float]:
    """Return the log of the mean evidence of independent, equal `populations`, and its error.

    The descendants of different initial particles are nearly independent, so the variance follows
    from their shares of the weight (Chan and Lai, 2013). That fails once few initial particles
    have descendants, so the spread between the populations is a lower limit.
    """
    estimates = np.array([population["increment"] for population in populations])
    log_total = float(np.logaddexp.reduce(estimates))
    shares, variance = np.exp(estimates - log_total), 0.0
    for share, population in zip(shares, populations, strict=True):
        origins = population["particles"][ORIGIN_ROW].astype(np.int64)
        variance += np.square(share * np.bincount(origins, population["weights"])).sum()
    variance -= 1 / sum(len(population["weights"]) for population in populations)
    spread = estimates.var(ddof=1) / len(estimates) if len(estimates) > 1 else 0.0
    return log_total - math.log(len(estimates)), math.sqrt(max(variance, spread))
