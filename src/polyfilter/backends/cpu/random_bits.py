"""SplitMix64 outputs for many lanes at once.

AVX2 builds a 64-bit product from three 32-bit ones. SplitMix64 then takes 21 instructions per
vector, which is still fewer than Philox4x32-7 or Threefry4x32-12 take for as many bits.
"""

from typing import Any

import numpy as np
from numba import types

from polyfilter.backends.cpu.loop_hints import interleave_preceding_loops
from polyfilter.backends.cpu.scratch_arrays import pad_lane_count
from polyfilter.compiler import inline, inline_leaf, lanes
from polyfilter.compiler.kernels import define_intrinsic
from polyfilter.random.streams import GOLDEN_GAMMA, compute_splitmix64_state, mix_splitmix64_state

_LANE_STATE_OFFSETS = np.arange(lanes.LANE_COUNT, dtype=np.uint64) * GOLDEN_GAMMA


@inline
def draw_bits_vector(key: int, counter: int) -> lanes.Lanes:
    """Return a vector of uint64 whose lane `i` is `draw_bits(key, counter + i)`."""
    first_state = compute_splitmix64_state(key, np.uint64(counter))
    return mix_splitmix64_state(lanes.load_vector(_LANE_STATE_OFFSETS, 0) + first_state)


def _store_word_fallback(half_words: Any, index: int, word: Any) -> None:
    half_words.view(np.uint64)[index] = word


@define_intrinsic(_store_word_fallback)
def _store_word(typing_context: Any, half_words: Any, index: Any, word: Any) -> Any:
    """Store `word` in entries `2 * index` and `2 * index + 1` of an int32 array, low half first."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        words = builder.bitcast(data, arguments[2].type.as_pointer())
        builder.store(arguments[2], builder.gep(words, [arguments[1]]))
        return context.get_dummy_value()

    return types.none(half_words, types.int64, types.uint64), generate_code


@inline_leaf
def fill_half_words(key: int, first_counter: int, count: int, half_words: Any) -> None:
    """Set entry `i` of `half_words` to `draw_half_word(key, first_counter + i)`, up to `count`.

    `half_words` comes from `allocate_half_word_block`, and its padding is overwritten.
    """
    state = compute_splitmix64_state(key, np.uint64(first_counter >> 1))
    is_odd = first_counter & 1
    for index in range(pad_lane_count(count + is_odd) >> 1):
        _store_word(half_words, index, mix_splitmix64_state(state))
        state += GOLDEN_GAMMA
    interleave_preceding_loops()
    for index in range(count if is_odd else 0):
        half_words[index] = half_words[index + 1]
