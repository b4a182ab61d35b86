"""Counter-based random numbers: pure functions of a key and a counter.

The generator is SplitMix64 (Steele, Lea and Flood, 2014) in counter form. A key is an int64.
Give each consumer of randomness a separate key with `split`, and never both split a key and draw
from it. Results then depend only on the seed, whatever the order of execution.
"""

import hashlib
import secrets
from typing import Any

import numpy as np

from polyfilter.compiler import inline
from polyfilter.compiler.elementary import bits_to_float

GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)
_ONE_BITS = 0x3FF << 52
_REFINEMENT_OFFSET = 1 << 62


@inline
def compute_splitmix64_state(key: int, counter: Any) -> Any:
    """Return the state that gives output number `counter`, a uint64 or a vector of them.

    Consecutive states differ by `GOLDEN_GAMMA`.
    """
    return (counter + np.uint64(1)) * GOLDEN_GAMMA + np.uint64(np.int64(key))


@inline
def mix_splitmix64_state(word: Any) -> Any:
    """Return the output for the state `word`, a uint64 or a vector of them."""
    word = (word ^ (word >> np.uint64(30))) * _FIRST_MULTIPLIER
    word = (word ^ (word >> np.uint64(27))) * _SECOND_MULTIPLIER
    return word ^ (word >> np.uint64(31))


@inline
def draw_bits(key: int, counter: int) -> Any:
    """Return a uint64 of random bits: output number `counter` of the stream `key`."""
    return mix_splitmix64_state(compute_splitmix64_state(key, np.uint64(counter)))


@inline
def split(key: int, index: int) -> int:
    """Return the key of substream number `index` of the stream `key`."""
    return np.int64(draw_bits(key, index))  # type: ignore[return-value]


@inline
def uniform(key: int, counter: int) -> float:
    """Return uniform variate number `counter` of the stream `key`, strictly between 0 and 1."""
    # This is (k + 1/2) / 2^52 exactly. AVX2 has no conversion from 64-bit integers to floats.
    mantissa = np.int64(draw_bits(key, counter) >> np.uint64(12))
    return bits_to_float(mantissa | _ONE_BITS) - (1.0 - 2.0**-53)


@inline
def draw_half_word(key: int, counter: int) -> int:
    """Return 32 random bits as an int32: half of output number `counter // 2` of the stream."""
    word = draw_bits(key, counter >> 1) >> np.uint64(32 * (counter & 1))
    return np.int32(np.uint32(word))  # type: ignore[return-value]


@inline
def draw_refined_uniform(key: int, counter: int) -> float:
    """Return a uniform variate whose first 32 binary digits are `draw_half_word(key, counter)`.

    Most decisions need only those digits, so a block sampler draws the others for few particles.
    The result is strictly between 0 and 1.
    """
    leading_digits = np.int64(draw_half_word(key, counter)) & 0xFFFFFFFF
    variate: float = (leading_digits + uniform(key, _REFINEMENT_OFFSET + counter)) * 2.0**-32
    return min(variate, 1.0 - 2.0**-53)


def derive(seed: int, *purpose: str | int) -> int:
    """Return a 64-bit random key: a hash of `seed` and a `purpose`, such as `("replicate", 3)`.

    `seed` may be another key.
    """
    text = " ".join(map(str, (seed, *purpose)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True)


def make_generator(key: int) -> np.random.Generator:
    """Return a NumPy Philox generator seeded by `key`, for code outside kernels."""
    return np.random.Generator(np.random.Philox(key=int(key) % 2**64))


def generate_seed() -> int:
    """Return a 31-bit seed from the operating system's entropy source."""
    return secrets.randbits(31)
