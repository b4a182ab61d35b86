"""Kernels that simulate an experiment, and infer the rules from its measurements.

Gene g's candidate rules are `rule_ranges[g]:rule_ranges[g + 1]` of a circuit. Simulations are the
last axis of the filter's arrays, so that its loops vectorise.
"""

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray, IntArray
from polyfilter.boolean.analysis.asynchronous import evaluate_rule
from polyfilter.boolean.circuit import (
    FIRST_DECISION_NODE,
    GENE_COLUMN,
    HIGH_CHILD_COLUMN,
    LOW_CHILD_COLUMN,
    TRUE_NODE,
    RuleCircuit,
)
from polyfilter.compiler import kernel

# Keeps a measurement that contradicts every candidate from giving 0 / 0.
_MIN_LIKELIHOOD = 1e-100


@kernel
def simulate_states(
    circuit: RuleCircuit,
    rule_indices: IntArray,
    initial: FloatArray,
    on_probabilities: FloatArray,
    variates: FloatArray,
) -> BoolArray:
    """Return states with the shape (steps, simulations, genes) of the uniform `variates`.

    Each simulation has its row of `rule_indices` (simulations, genes). `on_probabilities`
    (simulations, genes, contexts) is its transition table, and `initial` (genes,) that of step 0.
    """
    states = np.empty(variates.shape, np.bool_)
    for step in range(len(variates)):
        for index in range(len(rule_indices)):
            for gene in range(len(initial)):
                probability = initial[gene]
                if step:
                    previous = states[step - 1, index]
                    output = evaluate_rule(circuit, rule_indices[index, gene], previous)
                    probability = on_probabilities[index, gene, output + 2 * previous[gene]]
                states[step, index, gene] = variates[step, index, gene] < probability
    return states


@kernel
def infer_rule_weights(
    circuit: RuleCircuit,
    rule_ranges: IntArray,
    initial: FloatArray,
    on_probabilities: FloatArray,
    evidence: FloatArray,
    weights: FloatArray,
) -> None:
    """Update the rules' probabilities `weights` (rules, simulations) in place, by Bayes' rule.

    This is an assumed-density filter, in which all genes' values and rules are independent.
    `evidence` (steps, genes, simulations) is the probability of on given one measurement alone,
    and `on_probabilities` is (genes, contexts, simulations).
    """
    gene_count, count = evidence.shape[1:]
    marginals, updated = np.empty((gene_count, count)), np.empty((gene_count, count))
    values, totals = np.zeros((circuit.slot_count, count)), np.empty(count)
    for index in range(count):
        values[TRUE_NODE, index] = 1.0
    for step in range(len(evidence)):
        for gene in range(gene_count):
            table, measured = on_probabilities[gene], evidence[step, gene]
            for index in range(count):
                totals[index], updated[gene, index] = 0.0, 0.0
            for rule in range(rule_ranges[gene], rule_ranges[gene + 1]):
                root = _evaluate_mixture(circuit, rule, marginals, values) if step else TRUE_NODE
                for index in range(count):
                    predicted = initial[gene]
                    if step:
                        output, previous = values[root, index], marginals[gene, index]
                        if_off = table[0, index] + output * (table[1, index] - table[0, index])
                        if_on = table[2, index] + output * (table[3, index] - table[2, index])
                        predicted = if_off + previous * (if_on - if_off)
                    on = predicted * measured[index]
                    off = max(1.0 - predicted, 0.0) * (1.0 - measured[index])
                    updated[gene, index] += weights[rule, index] * on
                    weights[rule, index] *= on + off + _MIN_LIKELIHOOD
                    totals[index] += weights[rule, index]
            for index in range(count):
                updated[gene, index] /= totals[index]
            for rule in range(rule_ranges[gene], rule_ranges[gene + 1]):
                for index in range(count):
                    weights[rule, index] /= totals[index]
        marginals, updated = updated, marginals


@kernel
def _evaluate_mixture(
    circuit: RuleCircuit, rule: int, marginals: FloatArray, values: FloatArray
) -> int:
    """Write the probability of each node of `rule` to a row of `values`. Return the root's row."""
    slot = FIRST_DECISION_NODE
    for node in circuit.nodes[circuit.rule_offsets[rule] : circuit.rule_offsets[rule + 1]]:
        low, high = values[node[LOW_CHILD_COLUMN]], values[node[HIGH_CHILD_COLUMN]]
        condition, output = marginals[node[GENE_COLUMN]], values[slot]
        for index in range(len(output)):
            output[index] = low[index] + condition[index] * (high[index] - low[index])
        slot += 1
    return slot - 1
