"""The Consett, London, flu and age-group models for `particles`, vectorised over particles.

Each line of standard input is a request. The response has the CPU time of a run, and the
log-likelihoods, the draws of its adaptive PMMH, or the estimates of its SMC².
"""

import json
import sys
import time

import numpy as np
import particles
from particles import distributions, mcmc, smc_samplers
from scipy import special

random = np.random.default_rng(1)
np.random.seed(1)


class Consett(particles.FeynmanKac):
    def __init__(self, request):
        super().__init__(T=len(request["cases"]))
        self.cases, self.p = request["cases"], request["parameters"]

    def M0(self, N):  # noqa: N802, N803
        start = np.array([round(self.p["eta"] * self.p["N"]), 1, 0])
        return self.M(0, np.tile(start, (N, 1)))

    def M(self, t, xp):  # noqa: N802
        p, dt = self.p, 1 / 7
        susceptible, infected, total = xp[:, 0].copy(), xp[:, 1].copy(), 0
        force, recovery = p["Beta"] / p["N"] * dt, -np.expm1(-p["mu_IR"] * dt)
        for _ in range(7):
            infections = random.binomial(susceptible, -np.expm1(-force * infected))
            recoveries = random.binomial(infected, recovery)
            susceptible -= infections
            infected += infections - recoveries
            total += recoveries
        return np.column_stack([susceptible, infected, total])

    def logG(self, t, xp, x):  # noqa: N802
        return compute_negative_binomial_log_density(
            self.cases[t], self.p["rho"] * x[:, 2], self.p["k"]
        )


def compute_negative_binomial_log_density(count, mean, size):
    log_coefficient = (
        special.gammaln(count + size) - special.gammaln(size) - special.gammaln(count + 1)
    )
    return (
        log_coefficient
        + size * np.log(size / (size + mean))
        + special.xlogy(count, mean / (size + mean))
    )


class AgeGroups(particles.FeynmanKac):
    def __init__(self, request):
        super().__init__(T=len(request["cases"]))
        self.cases, self.size = np.array(request["cases"]), request["size"]
        self.contacts = np.array(request["contacts"])

    def M0(self, N):  # noqa: N802, N803
        start = np.outer([self.size - 20, 20, 0], np.ones(len(self.contacts), int))
        return self.M(0, np.tile(start, (N, 1, 1)))

    def M(self, t, xp):  # noqa: N802
        susceptible, infected, total, dt = xp[:, 0].copy(), xp[:, 1].copy(), 0, 1 / 7
        mixing, recovery = self.contacts.T * (0.03 * dt / self.size), -np.expm1(-1.2 * dt)
        for _ in range(7):
            infections = random.binomial(susceptible, -np.expm1(-(infected @ mixing)))
            susceptible -= infections
            infected += infections - random.binomial(infected, recovery)
            total += infections
        return np.stack([susceptible, infected, total], axis=1)

    def logG(self, t, xp, x):  # noqa: N802
        return compute_negative_binomial_log_density(self.cases[t], 0.3 * x[:, 2], 3).sum(axis=1)


def draw_competing_exits(stock, progression_rate, death_rate, dt):
    """Return the number that progress from `stock` in `dt`, and the total including deaths."""
    exit_count = random.binomial(stock, -np.expm1(-(progression_rate + death_rate) * dt))
    return random.binomial(
        exit_count, progression_rate / (progression_rate + death_rate)
    ), exit_count


class London(particles.FeynmanKac):
    def __init__(self, request):
        super().__init__(T=len(request["cases"]))
        self.cases, self.p = request["cases"], request["parameters"]
        self.times = [request["start"], *request["times"]]
        self.inputs = {name: np.array(values) for name, values in request["inputs"].items()}

    def interpolate_input(self, name, step_time):
        return np.interp(step_time, self.inputs["time"], self.inputs[name])

    def M0(self, N):  # noqa: N802, N803
        fractions = np.array([self.p[name] for name in ("S_0", "E_0", "I_0", "R_0")])
        start = np.rint(
            self.interpolate_input("pop", self.times[0]) * fractions / fractions.sum()
        ).astype(int)
        return self.M(0, np.tile(start, (N, 1)))

    def M(self, t, xp):  # noqa: N802
        p, length = self.p, self.times[t + 1] - self.times[t]
        n_steps = int(np.ceil(length * 365.25 - 1e-6))
        dt, size, total = length / n_steps, len(xp), 0
        susceptible, exposed, infected = (xp[:, column].copy() for column in range(3))
        for step_time in self.times[t] + dt * np.arange(n_steps):
            day, births = 365.25 * (step_time % 1), self.interpolate_input("birthrate", step_time)
            terms = (7, 100), (115, 199), (252, 300), (308, 356)
            in_term = any(first <= day <= last for first, last in terms)
            season = 1 + p["amplitude"] * (0.2411 / 0.7589 if in_term else -1)
            entry = p["cohort"] * births / dt if abs(step_time % 1 - 251 / 365) < dt / 2 else 0
            contact = (
                p["R0"]
                * (p["gamma"] + p["mu"])
                * season
                / self.interpolate_input("pop", step_time)
                / dt
            )
            gamma_noise = random.gamma(dt / p["sigmaSE"] ** 2, p["sigmaSE"] ** 2, size)
            force = contact * (infected + p["iota"]) ** p["alpha"] * gamma_noise
            birth_count = random.poisson(((1 - p["cohort"]) * births + entry) * dt, size)
            infections, left_susceptible = draw_competing_exits(susceptible, force, p["mu"], dt)
            onsets, left_exposed = draw_competing_exits(exposed, p["sigma"], p["mu"], dt)
            recoveries, left_infected = draw_competing_exits(infected, p["gamma"], p["mu"], dt)
            susceptible += birth_count - left_susceptible
            exposed += infections - left_exposed
            infected += onsets - left_infected
            total += recoveries
        return np.column_stack([susceptible, exposed, infected, total])

    def logG(self, t, xp, x):  # noqa: N802
        count, mean = self.cases[t], self.p["rho"] * x[:, 3]
        sd = np.sqrt(mean * (1 - self.p["rho"] + self.p["psi"] ** 2 * mean))
        distance = np.abs(count - mean) if count else mean
        below = special.ndtr((-0.5 - distance) / sd) if count else 0.0
        return np.log(special.ndtr((0.5 - distance) / sd) - below)


class Flu(particles.FeynmanKac):
    def __init__(self, ssm, data):
        super().__init__(T=len(data))
        self.cases, self.p = data, ssm

    def M0(self, N):  # noqa: N802, N803
        return self.M(0, np.tile([762, 1, 0], (N, 1)))

    def M(self, t, xp):  # noqa: N802
        p, dt = self.p, 1 / 12
        susceptible, infected, in_bed = (xp[:, column].copy() for column in range(3))
        force = p["Beta"] / 763 * dt
        to_bed, recovery = -np.expm1(-p["mu_I"] * dt), -np.expm1(-p["mu_R1"] * dt)
        for _ in range(12):
            infections = random.binomial(susceptible, -np.expm1(-force * infected))
            confined = random.binomial(infected, to_bed)
            susceptible -= infections
            infected += infections - confined
            in_bed += confined - random.binomial(in_bed, recovery)
        return np.column_stack([susceptible, infected, in_bed])

    def logG(self, t, xp, x):  # noqa: N802
        count, mean = self.cases[t], self.p["rho"] * x[:, 2] + 1e-6
        return count * np.log(mean) - mean - special.gammaln(count + 1)


def build_prior(bounds):
    uniform = {name: distributions.Uniform(*ends) for name, ends in bounds.items()}
    return distributions.StructDist(uniform)


def run_smc2(request):
    """Run waste-free SMC² from the prior, and return its posterior means and log-evidence."""
    model = smc_samplers.SMC2(
        ssm_cls=dict,
        fk_cls=Flu,
        prior=build_prior(request["bounds"]),
        data=request["cases"],
        init_Nx=request["n_particles"],
        len_chain=request["chain_length"],
        smc_options={"ESSrmin": 0.8},
    )
    run_filter(Flu({name: ends[1] for name, ends in request["bounds"].items()}, [1] * 5), 200)
    algorithm = particles.SMC(fk=model, N=request["chain_count"], collect="off")
    start_time = time.process_time()
    algorithm.run()
    seconds = time.process_time() - start_time
    means = [np.average(algorithm.X.theta[name], weights=algorithm.W) for name in request["bounds"]]
    return {"seconds": seconds, "estimates": [*means, algorithm.logLt]}


def run_chain(request):
    """Run one PMMH chain from the posterior mean and covariance, with no burn-in."""
    names = list(request["bounds"])
    prior = build_prior(request["bounds"])
    start = prior.rvs(size=1)
    for name, value in zip(names, request["start"], strict=True):
        start[name] = value
    order = [names.index(name) for name in start.dtype.names]
    chain = mcmc.PMMH(
        ssm_cls=dict,
        fk_cls=Flu,
        prior=prior,
        data=request["cases"],
        theta0=start,
        rw_cov=np.array(request["covariance"])[np.ix_(order, order)],
        Nx=request["n_particles"],
        niter=request["iterations"],
        smc_options={"ESSrmin": 0.8, "collect": "off"},
    )
    run_filter(Flu(dict(zip(names, request["start"], strict=True)), request["cases"]), 200)
    start_time = time.process_time()
    chain.run()
    seconds = time.process_time() - start_time
    return {"seconds": seconds, "draws": [chain.chain.theta[name].tolist() for name in names]}


def run_filter(model, n_particles):
    # The same threshold for resampling as polyfilter's, and nothing recorded.
    algorithm = particles.SMC(fk=model, N=n_particles, ESSrmin=0.8, collect="off")
    algorithm.run()
    return algorithm.logLt


def estimate_log_likelihoods(request):
    model = {"consett": Consett, "london": London, "ages": AgeGroups}[request["case"]](request)
    start_time = time.process_time()
    estimates = [run_filter(model, request["n_particles"]) for _ in request["seeds"]]
    seconds = (time.process_time() - start_time) / len(estimates)
    return {"seconds": seconds, "log_likelihoods": estimates}


with np.errstate(divide="ignore", invalid="ignore"):
    for line in sys.stdin:
        request = json.loads(line)
        respond = {"flu": run_chain, "flu-smc2": run_smc2}.get(
            request["case"], estimate_log_likelihoods
        )
        print(json.dumps(respond(request)), flush=True)
