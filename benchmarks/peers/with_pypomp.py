"""The benchmark models for pypomp, written as its own measles models are.

Each line of standard input is a request. The response has the CPU time of a run, without
compilation, and the log-likelihoods. With the argument `cuda`, it has the wall time on a GPU.
A step is vectorised by hand, draws all its uniforms at once,
and inverts distributions approximately, in float32. Parameters that are not estimated are
compile-time constants. The settings are the fastest found at which the likelihood stays right.
"""

# ruff: noqa: E402, N803

import json
import math
import os
import sys
import time
from functools import cache

USES_GPU = sys.argv[1:] == ["cuda"]
if USES_GPU:
    os.environ |= {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
else:
    # XLA sizes its pools of threads by the cores that it may use.
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    os.environ["XLA_FLAGS"] = (
        "--xla_cpu_prefer_vector_width=512 --xla_cpu_enable_fast_math=true "
        "--xla_cpu_fast_math_honor_infs=true --xla_cpu_fast_math_honor_nans=true "
    ) + os.environ.get("XLA_FLAGS", "")
    os.environ["JAX_THREEFRY_PARTITIONABLE"] = "false"

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pypomp
from jax.scipy import special, stats
from pypomp.random import binominv, gammainv, poissoninv

REGION_COUNT = 40
BELOW_ONE = 1 - 2.0**-24
DACCA_STOCKS = ("S", "I", "Y", "R1", "R2", "R3")


def draw_uniforms(key, row_count, particle_count):
    return jnp.clip(jax.random.uniform(key, (row_count, particle_count)), 1e-37, BELOW_ONE)


def invert_binomial(uniforms, trials, probability):
    return binominv(
        uniforms, trials, jnp.broadcast_to(probability, trials.shape), order=0, exact_max=4
    )


def compute_negative_binomial_log_density(count, size, mean):
    log_coefficient = (
        special.gammaln(count + size) - special.gammaln(size) - special.gammaln(count + 1)
    )
    probability = mean / (size + mean)
    return log_coefficient + size * jnp.log1p(-probability) + special.xlogy(count, probability)


def define_volatility(read_parameters):
    def rinit(theta_, key, covars, t0):
        p = read_parameters(theta_)
        sd = p["sigma"] / math.sqrt(1 - p["rho"] ** 2)
        return {"x": p["mu"] + sd * jax.random.normal(key), "H": 0.0}

    def rproc(X_, theta_, key, covars, t, dt):
        p, noise = read_parameters(theta_), jax.random.normal(key, X_["x"].shape)
        return X_ | {"x": p["mu"] + p["rho"] * (X_["x"] - p["mu"]) + p["sigma"] * noise}

    def dmeas(Y_, X_, theta_, covars, t):
        return -0.5 * (math.log(2 * math.pi) + X_["x"] + Y_["cases"] ** 2 * jnp.exp(-X_["x"]))

    return ["x", "H"], 1, rinit, rproc, dmeas


def define_regions(read_parameters):
    s_names, i_names = ([f"{stock}{index}" for index in range(REGION_COUNT)] for stock in "SI")

    def rinit(theta_, key, covars, t0):
        size = float(read_parameters(theta_)["N"])
        return dict.fromkeys(s_names, size - 10) | dict.fromkeys(i_names, 10.0) | {"H": 0.0}

    def rproc(X_, theta_, key, covars, t, dt):
        p = read_parameters(theta_)
        s, i = (jnp.stack([X_[name] for name in names]) for names in (s_names, i_names))
        uniforms = draw_uniforms(key, 2 * REGION_COUNT, s.shape[1])
        force = p["beta"] * ((1 - p["coupling"]) * i + p["coupling"] * i.mean(0)) / p["N"]
        infections = invert_binomial(uniforms[:REGION_COUNT], s, -jnp.expm1(-force * dt))
        recoveries = invert_binomial(uniforms[REGION_COUNT:], i, -jnp.expm1(-p["gamma"] * dt))
        stocks = [*(s - infections), *(i + infections - recoveries)]
        return dict(zip(s_names + i_names, stocks, strict=True)) | {
            "H": X_["H"] + infections.sum(0)
        }

    def dmeas(Y_, X_, theta_, covars, t):
        mean = read_parameters(theta_)["rho"] * X_["H"]
        return compute_negative_binomial_log_density(Y_["cases"], 20.0, mean)

    return [*s_names, *i_names, "H"], 7, rinit, rproc, dmeas


def define_consett(read_parameters):
    def rinit(theta_, key, covars, t0):
        p = read_parameters(theta_)
        return {"S": jnp.round(p["eta"] * p["N"]), "I": 1.0, "H": 0.0}

    def rproc(X_, theta_, key, covars, t, dt):
        p, susceptible, infected = read_parameters(theta_), X_["S"], X_["I"]
        uniforms, force = draw_uniforms(key, 2, len(infected)), p["Beta"] * infected / p["N"]
        infections = invert_binomial(uniforms[0], susceptible, -jnp.expm1(-force * dt))
        recoveries = invert_binomial(uniforms[1], infected, -jnp.expm1(-p["mu_IR"] * dt))
        infected += infections - recoveries
        return {"S": susceptible - infections, "I": infected, "H": X_["H"] + recoveries}

    def dmeas(Y_, X_, theta_, covars, t):
        p = read_parameters(theta_)
        return compute_negative_binomial_log_density(Y_["cases"], p["k"], p["rho"] * X_["H"])

    return ["S", "I", "H"], 7, rinit, rproc, dmeas


def define_dacca(read_parameters):
    def rinit(theta_, key, covars, t0):
        p = read_parameters(theta_)
        scale = covars["pop"] / sum(p[f"{name}_0"] for name in DACCA_STOCKS)
        return {name: scale * p[f"{name}_0"] for name in DACCA_STOCKS} | {"H": 0.0}

    def rproc(X_, theta_, key, covars, t, dt):
        p, (s, i, y, r1, r2, r3) = read_parameters(theta_), (X_[name] for name in DACCA_STOCKS)
        log_beta, log_omega = (
            sum(p[f"{name}_{index}"] * covars[f"seas_{index}"] for index in range(1, 7))
            for name in ("log_beta", "log_omega")
        )
        beta = jnp.exp(p["beta_trend"] * covars["trend"] + log_beta)
        beta += p["sigma"] / jnp.sqrt(dt) * jax.random.normal(key, s.shape)
        infections = (jnp.exp(log_omega) + beta * (i / covars["pop"]) ** p["alpha"]) * s
        births, waning = covars["dpopdt"] + p["delta"] * covars["pop"], 3 * p["epsilon"]
        rates = {
            "S": births - infections + waning * r3 + p["rho"] * y,
            "I": p["c"] * infections - (p["m"] + p["gamma"]) * i,
            "Y": (1 - p["c"]) * infections - p["rho"] * y,
            "R1": p["gamma"] * i - waning * r1,
            "R2": waning * (r1 - r2),
            "R3": waning * (r2 - r3),
        }
        survival = 1 - p["delta"] * dt
        stocks = {name: jnp.maximum(X_[name] * survival + rates[name] * dt, 0) for name in rates}
        return stocks | {"H": X_["H"] + p["m"] * dt * i}

    def dmeas(Y_, X_, theta_, covars, t):
        sd = read_parameters(theta_)["tau"] * X_["H"] + 1e-18
        return stats.norm.logpdf(Y_["cases"], X_["H"], sd)

    return [*DACCA_STOCKS, "H"], 20, rinit, rproc, dmeas


def define_london(read_parameters):
    def rinit(theta_, key, covars, t0):
        p = read_parameters(theta_)
        scale = covars["pop"] / sum(p[f"{name}_0"] for name in "SEIR")
        return {name: jnp.round(scale * p[f"{name}_0"]) for name in "SEI"} | {"H": 0.0}

    def rproc(X_, theta_, key, covars, t, dt):
        p, season_time = read_parameters(theta_), t - jnp.floor(t)
        uniforms, day = draw_uniforms(key, 10, len(X_["S"])), 365.25 * season_time
        terms = (7, 100), (115, 199), (252, 300), (308, 356)
        in_term = sum((first <= day) & (day <= last) for first, last in terms)
        season = 1 + p["amplitude"] * jnp.where(in_term, 0.2411 / 0.7589, -1)
        entry = jnp.where(abs(season_time - 251 / 365) < dt / 2, p["cohort"] / dt, 0)
        mean_births = (1 - p["cohort"] + entry) * covars["birthrate"] * dt
        births = poissoninv(uniforms[0], jnp.broadcast_to(mean_births, X_["S"].shape))
        # The inverse is accurate only for a large shape, which two further uniforms reduce.
        shape = jnp.broadcast_to(dt / p["sigmaSE"] ** 2, births.shape)
        gamma_noise = gammainv(uniforms[1], shape + 2) * p["sigmaSE"] ** 2
        gamma_noise *= jnp.exp(jnp.log(uniforms[2]) / (shape + 1) + jnp.log(uniforms[3]) / shape)
        contact = p["R0"] * (p["gamma"] + p["mu"]) * season / covars["pop"] / dt
        force = contact * (X_["I"] + p["iota"]) ** p["alpha"] * gamma_noise
        stocks, inflow = {}, births
        for row, name, hazard in (4, "S", force), (6, "E", p["sigma"]), (8, "I", p["gamma"]):
            total = hazard + p["mu"]
            departures = invert_binomial(uniforms[row], X_[name], -jnp.expm1(-total * dt))
            deaths = invert_binomial(uniforms[row + 1], departures, p["mu"] / total)
            stocks[name], inflow = X_[name] + inflow - departures, departures - deaths
        return stocks | {"H": X_["H"] + inflow}

    def dmeas(Y_, X_, theta_, covars, t):
        p, count = read_parameters(theta_), Y_["cases"]
        mean = p["rho"] * X_["H"]
        sd = jnp.sqrt(mean * (1 - p["rho"] + p["psi"] ** 2 * mean)) + 1e-18
        distance = abs(count - mean)
        below = jnp.where(count > 0, special.ndtr((-0.5 - distance) / sd), 0)
        return jnp.log(special.ndtr((0.5 - distance) / sd) - below + 1e-30)

    return ["S", "E", "I", "H"], 7, rinit, rproc, dmeas


MODEL_DEFINITIONS = {
    "consett": define_consett,
    "dacca": define_dacca,
    "london": define_london,
    "regions": define_regions,
    "volatility": define_volatility,
}


def build_model(request):
    """Return the request's model. Its parameters are the `unknowns`, or a placeholder if none."""
    values, unknowns = request["parameters"], request.get("unknowns", {})
    logged = [name for name, is_positive in unknowns.items() if is_positive]
    initial = {
        name: math.log(values[name]) if name in logged else values[name] for name in unknowns
    }

    def read_parameters(theta):
        return values | {
            name: jnp.exp(theta[name]) if name in logged else theta[name] for name in unknowns
        }

    state_names, step_count, rinit, rproc, dmeas = MODEL_DEFINITIONS[request["case"]](
        read_parameters
    )
    # Calendar years are too coarse in float32: London's log-likelihood would fall by 20.
    origin, inputs = math.floor(request["start"]), request.get("inputs")
    if inputs:
        inputs = pd.DataFrame(inputs, index=np.array(inputs["time"]) - origin).drop(columns="time")
    return pypomp.Pomp(
        ys=pd.DataFrame({"cases": request["cases"]}, index=np.array(request["times"]) - origin),
        theta=pypomp.PompParameters(initial or {"unused": 0.0}),
        statenames=state_names,
        t0=float(request["start"] - origin),
        rinit=rinit,
        rproc=pypomp.vectorized(rproc),
        dmeas=dmeas,
        nstep=step_count,
        accumvars=["H"],
        covars=inputs,
    ).to_struct(), initial


@cache
def compile_request(text):
    """Return a function from a seed to the log-likelihoods of filters, or of IF2 iterations."""
    request = json.loads(text)
    (struct, initial), particle_count = build_model(request), request["n_particles"]
    values = jnp.array([[initial.get(name, 0.0) for name in struct.param_names]])
    filter_count, generator = request.get("n_filters", 1), request.get("generator")

    def run_filter(seed):
        keys = jax.random.split(jax.random.key(seed, impl=generator), (1, filter_count))
        return pypomp.functional.pfilter(struct, values, particle_count, keys)["logLik"][0]

    def run_if2_iteration(seed):
        keys = jax.random.split(jax.random.key(seed, impl=generator), filter_count)
        initial_names = [name for name in initial if name.endswith("_0")]
        walk = pypomp.RWSigma(request["walk_sds"], initial_names)
        starts = jnp.tile(values, (filter_count, 1))
        return pypomp.functional.mif(struct, starts, particle_count, 1, walk, keys)[0][:, -1]

    return jax.jit(run_if2_iteration if initial else run_filter).lower(0).compile()


for line in sys.stdin:
    request = json.loads(line)
    seeds = request.pop("seeds")
    run = compile_request(json.dumps(request))
    clock = time.perf_counter if USES_GPU else time.process_time
    start_time = clock()
    estimates = [estimate for seed in seeds for estimate in run(seed).tolist()]
    seconds = (clock() - start_time) / max(len(seeds), 1)
    print(json.dumps({"seconds": seconds, "log_likelihoods": estimates}), flush=True)
