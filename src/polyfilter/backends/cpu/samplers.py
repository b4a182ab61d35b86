"""The table of exact samplers, which draw for a block of particles at once.

Each is a kernel `sampler(key, first_particle, out, *parameters)`. It fills `out`, of up to
`BLOCK_SIZE` entries, from parameter arrays that are no shorter and do not overlap it. Entry `i` is
a function of the key, the particle index `first_particle + i` and entry `i` of each parameter, so
it depends on neither the block boundaries nor other particles. Invalid parameters give NaN.
"""

from collections.abc import Callable

from polyfilter.backends.cpu import continuous_samplers, count_samplers, normal_draws

BLOCK_SAMPLERS: dict[str, Callable[..., None]] = {
    "beta": continuous_samplers.draw_beta_block,
    "beta_binomial": count_samplers.draw_beta_binomial_block,
    "binomial": count_samplers.draw_binomial_block,
    "departures": count_samplers.draw_departures_block,
    "exponential": continuous_samplers.draw_exponential_block,
    "gamma": continuous_samplers.draw_gamma_block,
    "log_normal": continuous_samplers.draw_log_normal_block,
    "negative_binomial": count_samplers.draw_negative_binomial_block,
    "normal": continuous_samplers.draw_normal_block,
    "poisson": count_samplers.draw_poisson_block,
    "rounded_normal": count_samplers.draw_rounded_normal_block,
    "standard_normal": normal_draws.draw_standard_normal_block,
    "uniform": continuous_samplers.draw_uniform_block,
}
"""By distribution name."""
