"""Exact draws from the prior of an open rule."""

import math

import numpy as np

from polyfilter.arrays import FloatArray
from polyfilter.boolean.rules.open_rules import OpenRule, RuleChoice


def draw_rule_choices(
    rule: OpenRule, count: int, generator: np.random.Generator
) -> list[RuleChoice]:
    """Return `count` independent draws from the prior of `rule`, within its `max_edges`."""
    weights = [
        [weight for weight in rule.list_allowed_weights(index) if weight]
        for index in range(len(rule.sources))
    ]
    log_odds = [
        np.array([rule.sum_edge_log_odds(((source, weight),)) for weight in allowed])
        for source, allowed in zip(rule.sources, weights, strict=True)
    ]
    max_edge_count = int(min(rule.max_edges, len(rule.sources)))
    log_totals = _sum_suffix_odds(log_odds, max_edge_count)
    edges: list[list[tuple[int, int]]] = [[] for _ in range(count)]
    capacities = np.full(count, max_edge_count)
    for index, source in enumerate(rule.sources):
        log_absent = log_totals[index + 1, capacities] - log_totals[index, capacities]
        is_present = -generator.standard_exponential(count) > log_absent
        for draw in np.flatnonzero(is_present):
            scores = log_odds[index] + generator.gumbel(size=len(weights[index]))
            edges[draw].append((source, weights[index][scores.argmax()]))
        capacities -= is_present
    return [
        RuleChoice(drawn, float(generator.choice(rule.list_allowed_biases(drawn))))
        for drawn in map(tuple, edges)
    ]


def _sum_suffix_odds(log_odds: list[FloatArray], max_edge_count: int) -> FloatArray:
    """Return the log of the total odds (first source, capacity) of the edges from each source on.

    The total is over the sets of at most `capacity` edges.
    """
    log_totals = np.zeros((len(log_odds) + 1, max_edge_count + 1))
    for index in reversed(range(len(log_odds))):
        log_present = np.logaddexp.reduce(log_odds[index], initial=-math.inf)
        later = log_totals[index + 1]
        log_totals[index, 1:] = np.logaddexp(later[1:], log_present + later[:-1])
    return log_totals
