"""Coverage of nowcasts, and the bias of the last week's Rt, on simulated right-truncated counts.

The epidemics are simulated here in NumPy, with a separate reporting delay for every case. Run
`python -m benchmarks.nowcasts` to print the table of docs/accuracy.md.
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd

import polyfilter
from polyfilter.dataset import TimeSettings
from polyfilter.parameters.priors import Prior
from polyfilter.parameters.unknown import Unknown
from polyfilter.stockflow.model import Flow, Reporting, StockFlowModel

DAY_COUNT, WEEK_LENGTH, POPULATION, INITIAL_INFECTED = 42, 7, 2_000_000, 5_000
WEEKDAY_WEIGHTS = np.array([1.3, 1.1, 1.1, 1.0, 1.0, 0.8, 0.7])
KNOWN_VALUES = {"size": 40.0, "log_delay": 1.0}
PRIORS = {"size": Prior("log_normal", (np.log(40), 0.5)), "log_delay": Prior("normal", (1.0, 0.1))}

MODEL = StockFlowModel(
    parameters=KNOWN_VALUES,
    stocks={"S": POPULATION - INITIAL_INFECTED, "I": INITIAL_INFECTED, "log_change": 0},
    variables={"Rt": f"1.2 * exp(log_change) * S / {POPULATION}"},
    flows={
        "drift": Flow(target="log_change", rate=0, noise=0.03),
        "infection": Flow("S", "I", hazard="0.2 * Rt * I / S"),
        "recovery": Flow("I", hazard=0.2),
    },
    observations={"cases": "negative_binomial(mean=0.5 * infection, size=size)"},
    reporting={
        "cases": Reporting(
            truncation="log_normal(log_delay, 0.7)", weekday=WEEKDAY_WEIGHTS.tolist()
        )
    },
    time=TimeSettings(start=0, step=1),
)
UNTRUNCATED_MODEL = replace(
    MODEL, reporting={"cases": replace(MODEL.reporting["cases"], truncation=None)}
)
UNCERTAIN_MODEL = replace(
    MODEL, parameters={name: Unknown(PRIORS[name], value) for name, value in KNOWN_VALUES.items()}
)


def simulate_outbreak(generator, size, log_delay):
    """Return a table by day of the true `Rt`, the `final` count and the `cases` known so far."""
    susceptible, infected, log_change = POPULATION - INITIAL_INFECTED, INITIAL_INFECTED, 0.0
    rows = []
    for day in range(1, DAY_COUNT + 1):
        hazard = 0.2 * 1.2 * np.exp(log_change) * infected / POPULATION
        infections = generator.binomial(susceptible, -np.expm1(-hazard))
        infected += infections - generator.binomial(infected, -np.expm1(-0.2))
        susceptible -= infections
        log_change += generator.normal(0, 0.03)
        mean = 0.5 * infections * WEEKDAY_WEIGHTS[(day - 1) % WEEK_LENGTH]
        final = generator.negative_binomial(size, size / (size + mean))
        report_times = day - generator.random(final) + generator.lognormal(log_delay, 0.7, final)
        reproduction_number = 1.2 * np.exp(log_change) * susceptible / POPULATION
        rows.append((day, reproduction_number, final, (report_times <= DAY_COUNT).sum()))
    return pd.DataFrame(rows, columns=["time", "Rt", "final", "cases"])


def score_outbreak(model, seed, **options):
    """Return the last week's Rt error and 90% coverages, for the outbreak of `seed`.

    A model with unknowns is sampled, on data whose parameters are drawn from their priors.
    """
    generator, values = np.random.default_rng(seed), KNOWN_VALUES
    if is_uncertain := model is UNCERTAIN_MODEL:
        values = {
            name: prior.distribution.rvs(random_state=generator) for name, prior in PRIORS.items()
        }
    truth = simulate_outbreak(generator, **values)
    arguments, options = (model, truth[["time", "cases"]]), {"seed": seed, "threads": 1} | options
    if is_uncertain:
        result = polyfilter.sample(*arguments, **options)
    else:
        result = polyfilter.filter(*arguments, smooth=True, **options)

    def join_last_week(table):
        return table.merge(truth.tail(WEEK_LENGTH))

    states = join_last_week(result.smoothed_quantiles.query("variable == 'Rt'"))
    scores = {
        "Rt error": (states["mean"] - states["Rt"]).mean(),
        "Rt coverage": states["Rt"].between(states["q5"], states["q95"]).mean(),
    }
    if result.nowcast is not None:
        nowcast = join_last_week(result.nowcast)
        is_covered = nowcast["final"].between(nowcast["q5"], nowcast["q95"])
        scores |= {"Nowcast coverage": is_covered.mean(), "On the last day": is_covered.iloc[-1]}
    return scores


def score_outbreaks(model, outbreak_count, **options):
    """Return the mean and the standard error of each score over independent outbreaks."""
    scores = [score_outbreak(model, seed, **options) for seed in range(outbreak_count)]
    return pd.DataFrame(scores, dtype=float).agg(["mean", "sem"])


def print_table():
    """Print one row for each analysis."""
    parser = argparse.ArgumentParser("python -m benchmarks.nowcasts", description=__doc__)
    parser.add_argument("--filtered", type=int, default=200, help="outbreaks to filter")
    parser.add_argument("--sampled", type=int, default=120, help="outbreaks to sample")
    arguments = parser.parse_args()
    names = ["Nowcast coverage", "On the last day", "Rt error", "Rt coverage"]
    print(f"| Analysis | Outbreaks | {' | '.join(names)} | CPU seconds each |\n{'|---' * 7}|")
    for title, model, count in (
        ("`filter --smooth`, known parameters", MODEL, arguments.filtered),
        ("`sample`, unknown dispersion and delay", UNCERTAIN_MODEL, arguments.sampled),
        ("`filter --smooth`, without `truncation`", UNTRUNCATED_MODEL, arguments.sampled),
    ):
        start = time.process_time()
        # The misspecified model would make the default filter raise its particle count in vain.
        scores = score_outbreaks(
            model, count, particles=20_000 if model is UNTRUNCATED_MODEL else None
        )
        cells = [
            ("{:+.3f} ± {:.3f}" if name == "Rt error" else "{:.1%} ± {:.1%}").format(*scores[name])
            if name in scores
            else ""
            for name in names
        ]
        seconds = (time.process_time() - start) / count
        print(f"| {title} | {count} | {' | '.join(cells)} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    print_table()
