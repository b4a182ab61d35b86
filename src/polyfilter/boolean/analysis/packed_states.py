"""Conversions between genes' values and the packed states (words, states) of `bit_slices`."""

from typing import Any, NamedTuple

import numpy as np

from polyfilter.arrays import BoolArray, FloatArray, UInt64Array
from polyfilter.boolean.states.bit_slices import count_state_words
from polyfilter.random.streams import make_generator

MAX_ATTRACTOR_COUNT = 10_000


class AttractorSet(NamedTuple):
    """The attractors that were found in one network, with packed states (words, attractors).

    `representatives` has a canonical state of each, which with its entry of `digests` identifies
    it across networks. `always_on` and `ever_on` are the AND and the OR of its states. `lengths`
    are its state counts, as Python integers where they may overflow. `basin_fractions` sum to
    less than 1 if some trajectories reached no attractor.
    """

    representatives: UInt64Array
    always_on: UInt64Array
    ever_on: UInt64Array
    digests: UInt64Array
    lengths: np.ndarray
    basin_fractions: FloatArray

    def select_attractors(self, indices: np.ndarray) -> AttractorSet:
        """Return the attractors at `indices`, or where that mask is true."""
        fields: list[Any] = [field[..., indices] for field in self]
        return AttractorSet(*fields)


def pack_states(values: BoolArray) -> UInt64Array:
    """Return `values` (states, genes) as packed states."""
    padded = np.zeros((len(values), 64 * count_state_words(values.shape[1])), bool)
    padded[:, : values.shape[1]] = values
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint64).T.copy()


def unpack_states(states: UInt64Array, gene_count: int) -> BoolArray:
    """Return the values (states, genes) of the packed `states`."""
    bits = np.unpackbits(states.T.copy().view(np.uint8), 1, gene_count, "little")
    return bits.view(bool)


def draw_initial_states(on_probabilities: FloatArray, count: int, key: int) -> BoolArray:
    """Return `count` states (states, genes) of independent genes with `on_probabilities`."""
    variates = make_generator(key).random((count, len(on_probabilities)), np.float32)
    return np.asarray(variates < on_probabilities)
