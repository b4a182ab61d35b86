"""The default particle filter on hard linear-Gaussian models, against the Kalman filter.

    python -m benchmarks.filter_accuracy [--seeds N]

Naming the resampling scheme keeps `auto` from choosing the Kalman filter itself.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import polyfilter

WALK_MODEL = """
stocks = {{ level = "normal(0, 1)" }}
flows = {{ change = {{ to = "level", rate = 0, noise = {noise} }} }}
observations = {{ y = "normal(level, 1)" }}
"""
STRATA_MODEL = """
strata = {{ region = 20 }}
stocks = {{ "level[region]" = "normal(0, 1)" }}
variables = {{ mean = "sum(level[region!]) / 20" }}
observations = {{ "y[region]" = "normal(level, 0.8)" }}
[flows."change[region]"]
to = "level"
rate = "{coupling} * (mean - level) - 0.2 * level"
noise = 0.6
"""
SLOW_AND_FAST_MODEL = """
stocks = { level = "normal(0, 1)", fast = "normal(0, 1)" }
observations = { y_level = "normal(level, 4)", y_fast = "normal(fast, 0.05)" }
[flows]
change = { to = "level", rate = 0, noise = 0.1 }
fast_change = { to = "fast", rate = "0.1 * level - 0.5 * fast", noise = 1 }
"""
# By title: the model, its number of rows, a trend to add to the data, and whether to smooth.
CASES = {
    "A slow walk under a trend": (WALK_MODEL.format(noise=0.005), 600, 2.2, False),
    "20 independent strata": (STRATA_MODEL.format(coupling=0), 50, 0.0, False),
    "20 strata, coupling 0.1": (STRATA_MODEL.format(coupling=0.1), 50, 0.0, False),
    "20 strata, coupling 0.5": (STRATA_MODEL.format(coupling=0.5), 50, 0.0, False),
    "A slow state that drives a fast one, smoothed": (SLOW_AND_FAST_MODEL, 300, 0.0, True),
}
CALIBRATION_RUN_COUNT, CALIBRATION_PARTICLE_COUNTS = 200, (30, 100, 1_000)


def write_case(directory, text, row_count, trend, seed):
    """Return the file of the model `text`, and data from it with a linear `trend` added."""
    path = Path(directory, "model.toml")
    path.write_text("time = { start = 0, step = 1 }" + text)
    data = polyfilter.simulate(path, steps=row_count, seed=seed).data
    return path, data.assign(y=data["y"] + np.linspace(0, trend, row_count)) if trend else data


def compute_interval_error(result, exact):
    """Return the RMS error of the ends of the 95% intervals of `level`, in exact sds."""
    name = "smoothed_quantiles" if result.smoothed else "filtered_quantiles"
    actual, expected = (getattr(item, name) for item in (result, exact))
    errors = (actual[["q2.5", "q97.5"]] - expected[["q2.5", "q97.5"]]).div(expected["sd"], axis=0)
    return np.sqrt(np.square(errors[expected["variable"].str.startswith("level")]).mean(axis=None))


def print_default_rows(directory, seed_count):
    """Print, for each case and seed, the errors of 20,000 bootstrap particles and the default."""
    print("| Model | Seed | Bootstrap | Default filter | Error | Reported | Intervals | CPU |")
    for title, (text, row_count, trend, smooth) in CASES.items():
        for seed in range(1, seed_count + 1):
            inputs = write_case(directory, text, row_count, trend, seed)
            exact = polyfilter.filter(*inputs, filter="kalman", smooth=smooth)
            options = {"seed": seed, "threads": 1, "resampling": "systematic"}
            plain = polyfilter.filter(*inputs, filter="bootstrap", particles=20_000, **options)
            start = time.process_time()
            result = polyfilter.filter(*inputs, smooth=smooth, **options)
            print(
                f"| {title} | {seed} | {plain.log_likelihood - exact.log_likelihood:.1f} "
                f"| `{result.filter}`, {result.particles:,} "
                f"| {result.log_likelihood - exact.log_likelihood:.2f} "
                f"| {result.standard_error:.2f} | {compute_interval_error(result, exact):.2f} "
                f"| {time.process_time() - start:.1f} s |",
                flush=True,
            )


def print_calibration_rows(directory):
    """Print the actual and the reported errors of single bootstrap runs on a random walk."""
    inputs = write_case(directory, WALK_MODEL.format(noise=0.3), 100, 0.0, 1)
    exact = polyfilter.filter(*inputs, filter="kalman").log_likelihood
    print("\n| Particles | RMS error | RMS of `standard_error` | Within two standard errors |")
    for count in CALIBRATION_PARTICLE_COUNTS:
        results = [
            polyfilter.filter(*inputs, particles=count, seed=seed, threads=1)
            for seed in range(CALIBRATION_RUN_COUNT)
        ]
        errors = np.array([result.log_likelihood - exact for result in results])
        reported = np.array([result.standard_error for result in results])
        actual_rms, reported_rms = np.sqrt(np.square([errors, reported]).mean(axis=1))
        coverage = np.mean(np.abs(errors) < 2 * reported)
        print(f"| {count:,} | {actual_rms:.2f} | {reported_rms:.2f} | {coverage:.0%} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.filter_accuracy", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        print_default_rows(temporary_directory, parser.parse_args().seeds)
        print_calibration_rows(temporary_directory)
