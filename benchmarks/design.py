"""The number of experiments that decide a network's edges, chosen by `design` or at random.

The experiments are simulated here in NumPy. Both policies choose among the same single clamps, and
use the same posterior and stopping rule. Run `python -m benchmarks.design` to print the table of
docs/accuracy.md.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import polyfilter
from polyfilter.boolean.model import EDGE_DECISION_THRESHOLD, Edge
from polyfilter.boolean.network import Network, Threshold
from polyfilter.io.model_file import read_model

EXAMPLES = Path(polyfilter.__file__).parent / "examples"
ROW_COUNT, MAX_EXPERIMENT_COUNT, UNKNOWN_EDGE_COUNT, RANDOM_GENE_COUNT = 10, 30, 10, 12
NOISE, OFF_LEVEL, ON_LEVEL, SD = 0.05, 20, 50, 10
SAMPLER_OPTIONS = {"method": "gibbs", "chains": 2, "iterations": 100, "threads": 1}


def build_weight_matrix(network):
    """Return the weights (targets, sources) of a signed `network`."""
    matrix = np.zeros((len(network.genes),) * 2)
    for target, rule in enumerate(network.rules):
        for source, weight in rule.weights:
            matrix[target, source] = weight
    return matrix


def draw_random_model(template, generator):
    """Return `template` with a random network, in which each gene has one known activator.

    The unknown edges are drawn from their prior, and are identifiable, one for each target.
    """
    genes = tuple(f"G{index}" for index in range(RANDOM_GENE_COUNT))
    rules, unknown = [], []
    for target, name in enumerate(genes):
        activator, inhibitor, source = generator.choice(len(genes), 3, replace=False).tolist()
        weights = {activator: 1, inhibitor: -1}
        if target < UNKNOWN_EDGE_COUNT:
            weights[source] = int(generator.integers(-1, 2))
            unknown.append(Edge(genes[source], name))
        rules.append(Threshold(tuple(sorted(item for item in weights.items() if item[1]))))
    return replace(template, network=Network(genes, tuple(rules)), unknown=tuple(unknown))


def simulate_experiment(network, clamps, label, generator):
    """Return the measurements of one series from a uniform initial state, under `clamps`."""
    matrix, indices = build_weight_matrix(network), [network.genes.index(name) for name in clamps]
    states = np.zeros((ROW_COUNT + 1, len(matrix)), bool)
    for step, flips in enumerate(generator.random(states.shape)):
        states[step] = (matrix @ states[step - 1] > 0.5) ^ (flips < NOISE) if step else flips < 0.5
        states[step, indices] = list(clamps.values())
    values = generator.normal(np.where(states[1:], ON_LEVEL, OFF_LEVEL), SD)
    table = pd.DataFrame(values, columns=network.genes)
    return table.assign(time=np.arange(1, ROW_COUNT + 1), series=label)


def count_experiments(model, required_count, follows_design, seed):
    """Return the experiments after a first control series to decide `required_count` edges.

    Also return the number of edges that are then decided wrongly.
    """
    network, generator = model.network, np.random.default_rng([seed, 1])
    choices = [{}, *({name: value} for name in network.genes for value in (0, 1))]
    tables, clamps_by_series, clamps = [], {}, {}
    for count in range(MAX_EXPERIMENT_COUNT + 1):
        label = f"experiment{count}"
        tables.append(simulate_experiment(network, clamps, label, generator))
        clamps_by_series |= {label: clamps} if clamps else {}
        model, data = replace(model, clamp=dict(clamps_by_series) or None), pd.concat(tables)
        step_seed = 1_000 * seed + count
        posterior = polyfilter.sample(model, data, seed=step_seed, **SAMPLER_OPTIONS)
        probabilities = posterior.edge_table[["-1", "0", "1"]].to_numpy()
        is_decided = probabilities.max(axis=1) >= EDGE_DECISION_THRESHOLD
        if is_decided.sum() >= required_count:
            break
        if follows_design:
            design = polyfilter.design(model, data, from_=posterior, seed=step_seed, threads=1)
            clamps = design.ranking[0]["clamps"]
        else:
            clamps = choices[generator.integers(len(choices))]
    targets, sources = (
        posterior.edge_table[end].map(network.genes.index) for end in ("target", "source")
    )
    true_signs = build_weight_matrix(network)[targets, sources]
    return count, (probabilities.argmax(axis=1) - 1 != true_signs)[is_decided].sum()


def print_table():
    """Print one row for each kind of network."""
    parser = argparse.ArgumentParser("python -m benchmarks.design", description=__doc__)
    parser.add_argument("--repeats", type=int, default=12, help="simulations of each policy")
    repeat_count = parser.parse_args().repeats
    cell_cycle = read_model(EXAMPLES / "cell-cycle/model.toml")
    print("| Network | `design` | Random | Fewer | Wrong edges | At the limit | CPU seconds |")
    print(f"{'|---' * 7}|")
    for title, required_count, make_model in (
        (
            "Random",
            10,
            lambda seed: draw_random_model(cell_cycle, np.random.default_rng([seed, 0])),
        ),
        # The two edges into p27 act only in states that any single clamp leaves rare.
        ("Cell cycle", 8, lambda _: cell_cycle),
    ):
        start = time.process_time()
        counts, errors = np.array(
            [
                [
                    count_experiments(make_model(seed), required_count, policy, seed)
                    for seed in range(repeat_count)
                ]
                for policy in (True, False)
            ]
        ).transpose(2, 0, 1)
        means, margins = counts.mean(axis=1), counts.std(axis=1, ddof=1) / repeat_count**0.5
        ratio = means[0] / means[1]
        cells = [
            *(f"{mean:.1f} ± {margin:.1f}" for mean, margin in zip(means, margins, strict=True)),
            f"{1 - ratio:.0%} ± {ratio * np.hypot(*margins / means):.0%}",
            "{:.2f}, {:.2f}".format(*errors.mean(axis=1)),
            "{}, {}".format(*(counts == MAX_EXPERIMENT_COUNT).sum(axis=1)),
            f"{time.process_time() - start:.0f}",
        ]
        print(f"| {title}, {required_count} edges | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print_table()
