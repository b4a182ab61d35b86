"""The model of benchmarks/age_structured.toml, for NumPyro's NUTS.

Each line of standard input is a request. The response has the log-likelihood at the true values,
the least ESS, and the CPU time of warm-up and sampling, without compilation.
"""

import json
import sys
import time

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import distributions
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import init_to_value
from numpyro.infer.hmc import hmc
from numpyro.infer.util import initialize_model, log_likelihood

numpyro.enable_x64()

CHAIN_COUNT, WARMUP_COUNT, DRAW_COUNT, STEPS_PER_WEEK = 4, 300, 500, 7
SIZES = np.array([20000.0, 15000, 45000, 20000])
CONTACTS = np.array([[50, 15, 30, 4], [20, 55, 33, 4], [13, 11, 45, 7], [4, 3, 16, 18]]) / SIZES
UNKNOWNS = {
    "susceptibility": (np.full(4, 0.025), distributions.LogUniform(0.005, 0.1).expand([4])),
    "reported": (np.full(4, 0.3), distributions.Uniform(0.02, 0.9).expand([4])),
    "incubation": (3.5, distributions.LogNormal(1.25, 0.3)),
    "recovery": (1.4, distributions.LogNormal(0.3, 0.3)),
    "waning": (0.05, distributions.LogUniform(0.005, 0.2)),
    "amplitude": (0.2, distributions.Uniform(0.0, 0.5)),
    "first_cases": (20.0, distributions.LogUniform(1.0, 200.0)),
    "size": (30.0, distributions.LogUniform(2.0, 200.0)),
}
TRUE_VALUES = {name: value for name, (value, _) in UNKNOWNS.items()}


def define_model(cases):
    values = {name: numpyro.sample(name, prior) for name, (_, prior) in UNKNOWNS.items()}
    times = np.arange(len(cases) * STEPS_PER_WEEK) / STEPS_PER_WEEK
    seasons = 1 + values["amplitude"] * np.cos(2 * np.pi * times / 52)

    def take_step(state, season):
        susceptible, exposed, infectious, recovered = state
        force = values["susceptibility"] * season * (CONTACTS * infectious).sum(axis=1)
        rates = force, values["incubation"], values["recovery"], values["waning"]
        infection, onset, recovery, waning = (
            rate * stock / STEPS_PER_WEEK for rate, stock in zip(rates, state, strict=True)
        )
        return (
            susceptible - infection + waning,
            exposed + infection - onset,
            infectious + onset - recovery,
            recovered + recovery - waning,
        ), onset

    first = values["first_cases"] * SIZES / 100000
    onsets = jax.lax.scan(take_step, (SIZES - first, 0 * first, first, 0 * first), seasons)[1]
    means = values["reported"] * onsets.reshape(len(cases), STEPS_PER_WEEK, 4).sum(axis=1) + 0.1
    numpyro.sample("cases", distributions.NegativeBinomial2(means, values["size"]), obs=cases)


def build_chain_function(cases):
    """Return a function from a key to a chain's draws, which compiles once for all chains."""
    start, potential, *_ = initialize_model(
        jax.random.key(0),
        define_model,
        model_args=(cases,),
        init_strategy=init_to_value(values=TRUE_VALUES),
    )
    initialise, take_transition = hmc(potential, algo="NUTS")

    def run_chain(key):
        def record_transition(state, _):
            state = take_transition(state)
            return state, jnp.hstack(list(state.z.values()))

        state = initialise(start, WARMUP_COUNT, dense_mass=True, rng_key=key)
        draws = jax.lax.scan(record_transition, state, length=WARMUP_COUNT + DRAW_COUNT)[1]
        return draws[WARMUP_COUNT:]

    return jax.jit(run_chain).lower(jax.random.key(0)).compile()


for line in sys.stdin:
    cases = np.array(json.loads(line)["cases"])
    terms = log_likelihood(define_model, TRUE_VALUES, cases, batch_ndims=0)["cases"]
    run_chain = build_chain_function(cases)
    start_time = time.process_time()
    draws = np.array([run_chain(jax.random.key(seed)) for seed in range(CHAIN_COUNT)])
    seconds = time.process_time() - start_time
    ess = float(effective_sample_size(draws).min())
    print(json.dumps({"seconds": seconds, "ess": ess, "value": float(terms.sum())}), flush=True)
