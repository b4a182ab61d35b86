"""A new key for a draw of a pseudo-marginal sampler, whose old key gives another estimate.

That happens when a checkpoint is resumed with other random samplers, as in a later release. The
draws of the parameters stay valid. Their keys were accepted in proportion to their likelihood
estimates, and importance resampling of new keys does the same.
"""

import math
from collections.abc import Callable

from polyfilter.random.streams import derive, uniform

# The bias of the hidden states is that of one filter with this many times the particles.
_MIN_CANDIDATE_COUNT, _MAX_CANDIDATE_COUNT = 32, 2_000


def renew_key(estimate_log_likelihood: Callable[[int], float], key: int) -> int:
    """Return one of several keys derived from `key`, in proportion to its likelihood estimate."""
    best_score, best_key = -math.inf, key
    for index in range(_MAX_CANDIDATE_COUNT):
        if index >= _MIN_CANDIDATE_COUNT and best_score > -math.inf:
            break
        candidate = derive(key, "renewal", index)
        gumbel_noise = -math.log(-math.log(uniform(derive(key, "renewal"), index)))
        if (score := estimate_log_likelihood(candidate) + gumbel_noise) > best_score:
            best_score, best_key = score, candidate
    return best_key
