"""The randomness of a sketch, which depends on the seed and the tokens alone."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable

import numpy as np

from gapkernel.encoding.sequences import Token
from gapkernel.jit import jit


def token_keys(tokens: Iterable[Token], seed: int) -> np.ndarray:
    digests = (hashlib.blake2b(ascii((seed, token)).encode(), digest_size=8).digest() for token in tokens)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)


def random_signs(count: int, seed: int) -> np.ndarray:
    stream = hashlib.shake_256(f"signs {seed}".encode()).digest(count // 8 + 1)
    return 1 - 2 * np.unpackbits(np.frombuffer(stream, np.uint8), count=count).astype(np.float32)


@jit(_nrt=False, forceinline=True)
def mixed(key: np.uint64) -> np.uint64:
    """One step of SplitMix64 (Steele, Lea and Flood 2014)."""
    key += np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return key ^ key >> np.uint64(31)
