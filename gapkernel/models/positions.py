"""Mutations, scans and lists of windows for any kernel of sequences: each sequence is built and scored, in batches.

Window kernels on DNA have faster ways of their own, which `Model` tries first.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice, product
from typing import Any

import numpy as np

from gapkernel.core.errors import UnsupportedError
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress
from gapkernel.encoding.alphabet import check_alphabet
from gapkernel.encoding.collection import biopython_types
from gapkernel.encoding.sequences import Token, encode_sequences
from gapkernel.kernels.algebra import leaves as leaves
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.trees import TreeKernel
from gapkernel.kernels.window_kernel import WindowKernel

Score = Callable[[list[Any], Options], np.ndarray]  # from items to their scores in float64, by [item, output]

MOST_WINDOWS = 4**14  # as text, this many windows and their scores take about 10 GB
BATCH_SYMBOLS = 2**20  # enough that a call's fixed costs vanish, and few enough to encode well within a second
SYMBOL_BYTES = 64  # a generous bound on what one symbol of a batch takes, as a Python object and encoded


def check_sequence(kernel: Kernel, s: Any, operation: str) -> Any:
    """`s` as something to slice: a str, bytes or a list."""
    if any(isinstance(leaf, TreeKernel) for leaf in leaves(kernel, within_fields=False)):
        raise UnsupportedError(f"{operation} is not available for {kernel!r}, since a tree is not a row of positions")
    if isinstance(s, biopython_types()):
        return str(getattr(s, "seq", s))
    if isinstance(s, str | bytes | bytearray):
        return bytes(s) if isinstance(s, bytearray) else s
    if isinstance(s, list | tuple) or len(getattr(s, "shape", ())) == 1:
        return list(s) if isinstance(s, list | tuple) else np.asarray(s).tolist()
    raise TypeError(f"s must be one sequence: a str, bytes, a list of tokens or a 1-D array, not {type(s).__name__}")


def tokenized(kernel: Kernel, s: Any) -> Any:
    """The tokens of a text, if the kernel has a tokenizer, and otherwise `s` itself. Their case is kept."""
    tokenizers = [getattr(leaf, "tokenizer", None) for leaf in leaves(kernel)]
    if not (isinstance(s, str) and any(tokenizers)):
        return s
    if any(tokenizer != tokenizers[0] for tokenizer in tokenizers):
        raise UnsupportedError(f"the terms of {kernel!r} split a text in different ways, so they share no positions")
    encoded = encode_sequences([s], tokenizers[0], "s")
    return [encoded.tokens[code] for code in encoded.codes.tolist()]


def check_symbols(alphabet: Any, s: Any) -> tuple[Token, ...]:
    """The symbols that a position of `s` may take."""
    if alphabet is None:
        raise TypeError("alphabet must list the symbols, as 'ACGT' or a list of tokens does, not None")
    symbols = tuple(check_alphabet(alphabet, False) or ())
    for symbol in symbols:
        if isinstance(s, str) and not (isinstance(symbol, str) and len(symbol) == 1):
            raise ValueError(f"the positions of s hold single characters, so none can take {symbol!r}")
        if isinstance(s, bytes) and symbol not in range(256):
            raise ValueError(f"the positions of s hold bytes, so none can take {symbol!r}; give the alphabet as bytes")
    return symbols


def scored_mutations(score: Score, s: Any, symbols: Sequence[Any], options: Options) -> np.ndarray:
    """By [position, symbol, output], the score of `s` with that symbol at that position, less the score of `s`."""
    pieces = [
        symbol if isinstance(s, str) else bytes([symbol]) if isinstance(s, bytes) else [symbol] for symbol in symbols
    ]
    differs = np.array([[own != symbol for symbol in symbols] for own in s], bool).reshape(len(s), len(symbols))
    mutants = (s[:position] + pieces[place] + s[position + 1 :] for position, place in np.argwhere(differs).tolist())
    original = score([s], replace(options, progress=False))
    result = np.zeros((*differs.shape, original.shape[1]))
    result[differs] = _in_batches(score, mutants, int(differs.sum()), len(s), options, "mutations") - original
    return result


def scored_windows(score: Score, s: Any, width: int, step: int, options: Options) -> np.ndarray:
    """By [window, output], the score of each `s[i : i + width]` that is whole, for i = 0, step, 2 · step and so on."""
    starts = range(0, len(s) - width + 1, step)
    return _in_batches(score, (s[i : i + width] for i in starts), len(starts), width, options, "scan")


def batch_items(size: int, options: Options) -> int:
    """How many sequences of `size` symbols to build at a time."""
    symbols = min(BATCH_SYMBOLS, (options.max_memory or np.inf) / SYMBOL_BYTES)
    return max(int(symbols) // (size + 1), 1)


def _in_batches(score: Score, items: Iterator[Any], count: int, size: int, options: Options, label: str) -> np.ndarray:
    """The scores of `count` sequences of `size` symbols, which are built a few at a time."""
    batch = batch_items(size, options)
    if count <= batch:
        return score(list(items), options)
    parts = []
    with closing(Progress(options.progress, label)) as progress:
        for start in range(0, count, batch):
            parts.append(score(list(islice(items, batch)), replace(options, progress=False)))
            progress.update(min(start + batch, count) / count)
    return np.concatenate(parts)


def scored_words(kernel: Kernel, score: Score, options: Options) -> Iterator[tuple[list[str], np.ndarray]]:
    """Batches of every text that is one window long, in the alphabet's order, with their scores."""
    letters, length, stranded = _window_shape(kernel)
    if len(letters) ** length > MOST_WINDOWS:
        raise ValueError(f"{kernel!r} has {len(letters)}^{length} windows, and at most {MOST_WINDOWS:,} can be listed")
    words: Iterator[str] = map("".join, product(letters, repeat=length))
    if stranded:  # the letters are then in alphabetical order, and each is the complement of its mirror image
        complement = str.maketrans(letters, letters[::-1])
        words = (word for word in words if word <= word.translate(complement)[::-1])
    batches = iter(lambda: list(islice(words, batch_items(length, options))), [])
    return ((batch, score(batch, options)) for batch in batches)


def _window_shape(kernel: Kernel) -> tuple[str, int, bool]:
    """The letters, the length and whether both strands count, on all of which the kernel's terms must agree."""
    parts: list[Any] = leaves(kernel, within_fields=False)
    shapes = {(part._alphabet, part.length) if isinstance(part, WindowKernel) else (None, 0) for part in parts}  # type: ignore[attr-defined]
    alphabet, length = shapes.pop()
    if shapes or alphabet is None or not all(isinstance(c, str) and len(c) == 1 for c in alphabet.symbols):
        raise UnsupportedError(
            f"only a window kernel with an alphabet of letters has a list of all its windows, and this model's kernel "
            f"is {kernel!r}; ask for its top features"
        )
    return "".join(map(str, alphabet.symbols)), length, alphabet.stranded
