"""Reference attractors and basins, from the rules' formulas and the whole state graph."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polyfilter.boolean.network import And, Constant, Gene, Network, Not, Or, Threshold


def list_states(gene_count):
    """Return every state (states, genes). Gene g is bit g of a state's index."""
    indices = np.arange(2**gene_count)
    return np.array([(indices >> gene & 1).astype(bool) for gene in range(gene_count)]).T


def evaluate_rule(rule, states):
    match rule:
        case Threshold(weights, bias):
            terms = (weight * states[:, source] for source, weight in weights)
            return sum(terms, np.full(len(states), bias)) > 0.5
        case Gene(index):
            return states[:, index]
        case Constant(value):
            return np.full(len(states), value)
        case Not(operand):
            return ~evaluate_rule(operand, states)
        case And(operands):
            return ~evaluate_rule(Or(tuple(map(Not, operands))), states)
        case Or(operands):
            result = np.zeros(len(states), bool)
            for operand in operands:
                result |= evaluate_rule(operand, states)
            return result


def draw_network(gene_count, seed):
    """Return a network in which each gene is a random function of two others."""
    generator, rules = np.random.default_rng(seed), []
    for _ in range(gene_count):
        first, second = map(Gene, generator.choice(gene_count, 2, replace=False).tolist())
        terms = [And((x, y)) for x in (first, Not(first)) for y in (second, Not(second))]
        rules.append(Or(tuple(term for term in terms if generator.random() < 0.5)))
    return Network(tuple(f"G{index}" for index in range(gene_count)), tuple(rules))


def enumerate_basins(network, update="synchronous", clamps=None, initial=None):
    """Return the probability of reaching each attractor, by the set of its states as text."""
    clamps, states = clamps or {}, list_states(len(network.genes))
    indices, weights = np.arange(len(states)), np.ones(len(states))
    changes = []
    for gene, (name, rule) in enumerate(zip(network.genes, network.rules, strict=True)):
        output = evaluate_rule(Constant(bool(clamps[name])) if name in clamps else rule, states)
        changes.append((output != states[:, gene]).astype(np.int32) << gene)
        probability = clamps.get(name, (initial or {}).get(name, 0.5))
        weights *= np.where(states[:, gene], probability, 1 - probability)
    targets = [
        indices ^ change for change in ([sum(changes)] if update == "synchronous" else changes)
    ]
    rows, columns = np.tile(indices, len(targets)), np.concatenate(targets)
    matrix = sparse.csr_array((np.full(len(rows), 1 / len(targets)), (rows, columns)))
    matrix.resize((len(states),) * 2)
    labels = connected_components(matrix, connection="strong")[1]
    is_terminal = ~np.isin(labels, labels[rows[labels[rows] != labels[columns]]])
    while weights[~is_terminal].sum() > 1e-13:
        weights = weights @ matrix
    return {
        frozenset("".join(map(str, row)) for row in states[labels == label].astype(int)): weights[
            labels == label
        ].sum()
        for label in np.unique(labels[is_terminal])
    }


def get_basins(result):
    """Return the attractors of `result` in the form of `enumerate_basins`."""
    assert all(entry["length"] == len(entry["states"]) for entry in result.attractors)
    return {frozenset(entry["states"]): entry["basin_fraction"] for entry in result.attractors}
