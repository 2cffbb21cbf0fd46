"""Sketches of the subsequence and the substring features. Their randomness depends on the seed and the tokens alone.

Subsequences are sketched by the recurrence that builds them. The empty one is a row of ones. Appending a symbol rotates
the row and flips the signs of some of its entries, both by a hash of the symbol and its level. So each subsequence is a
row of ±1, nearly orthogonal to any other, its anagrams included. Appending is linear, so it applies to the weighted sum
of all prefixes at once.

Substrings get a count sketch: each adds its weight to one entry, with a sign, by its hash.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from gapkernel.advice import advice
from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import ONCE
from gapkernel.backends.listing.lister import root_weights
from gapkernel.backends.simd.emitter import flush_denormals, restore_denormals, stopped
from gapkernel.core.memory import check_fits, format_bytes
from gapkernel.core.options import Options
from gapkernel.core.threads import Progress, run_each
from gapkernel.encoding.sequences import Sequences, Token
from gapkernel.engines.subsequence.recurrence import Recurrence
from gapkernel.engines.substring.engines import Spectrum
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO_EXPONENT, pack
from gapkernel.numerics.wide import in_range, ldexp

TASK_ENTRIES, TASK_SECONDS = 2**17, 1e-2  # one task fills no more of the result, and takes about that long
ENTRY_BYTES = 32  # an entry of a task's rows, with its temporaries
SIGN_STARTS = 2**16  # a symbol's signs are a slice of one long table, which starts at one of this many places
CHECK, SHRINK = 32, 256  # after this many positions, a level that has passed 2^SHRINK is divided by it
# Within these limits on the match weights, a level neither overflows between two checks nor underflows.
LARGEST_WEIGHT, WEIGHT_BITS = 100, 400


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


class Sketch(NamedTuple):
    """A row of `dim` numbers for each item, which depends on no other item."""

    dim: int
    seconds: np.ndarray  # by item, on one thread
    scratch_bytes: int
    # fill(items, control, rows, exponents) writes those items' rows over zeros, and an exponent for each. Several
    # threads call it at once.
    fill: Callable[[slice, np.ndarray, np.ndarray, np.ndarray], None]

    def array(self, normalize: bool, options: Options) -> np.ndarray:
        """All the rows. With `normalize`, each is divided by its own norm."""
        if options.device.startswith("cuda"):
            raise ValueError(advice("sketch has no CUDA engine", "use $device or 'cpu'", device="auto"))
        shape, ends = (len(self.seconds), self.dim), np.append(0, self.seconds.cumsum())
        check_fits(shape, options.dtype, "use a smaller dim, or sketch the items in batches")
        task_bytes = self.scratch_bytes + ENTRY_BYTES * self.dim  # for one row
        if task_bytes > (options.max_memory or np.inf):
            raise MemoryError(f"this sketch needs {format_bytes(task_bytes)} of working memory; raise max_memory")
        out, most_rows = np.empty(shape, options.dtype), 1 if options.max_memory else TASK_ENTRIES // self.dim + 1

        def work(some: slice, control: np.ndarray) -> None:
            rows, exponents = np.zeros(out[some].shape), np.full(len(out[some]), ZERO_EXPONENT)
            self.fill(some, control, rows, exponents)
            if normalize:
                norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
                out[some] = np.divide(rows, np.where(norms, norms, 1), out=rows)
            else:
                out[some] = in_range(ldexp(rows, exponents[:, None]), options.dtype)

        def tasks() -> Iterator[slice]:
            stop = 0
            while (start := stop) < len(out):
                stop = min(int(np.searchsorted(ends, ends[start] + TASK_SECONDS)), start + most_rows, len(out))
                yield slice(start, stop)

        run_each(
            work, tasks(), share=lambda some: self.seconds[some].sum() / ends[-1], seconds=ends[-1],
            threads=options.threads_within(task_bytes), progress=Progress(options.progress, "sketch"),
        )  # fmt: skip
        return out


class Symbols(NamedTuple):
    """What appending a symbol needs. `keys`, `gaps` and `matches` are by code."""

    keys: np.ndarray
    signs: np.ndarray
    gaps: np.ndarray
    matches: np.ndarray
    match_decay: float


class State(NamedTuple):
    """One item's rows so far, by the number n of symbols. Both kinds are stored divided by 2^scales[n]."""

    levels: np.ndarray  # the sum of the subsequences, each decayed up to the present position
    totals: np.ndarray  # their sum as they were where they ended
    scales: np.ndarray


def sketch_subsequences(recurrence: Recurrence, items: Sequences, dim: int, seed: int) -> Sketch:
    all_lengths, match_decay = recurrence.lengths.high == math.inf, recurrence.match_decay
    roots = pack(root_weights(recurrence.lengths, match_decay, 1 if all_lengths else items.longest))
    keys, (matches, gaps) = token_keys(items.tokens, seed), recurrence.token_weights(items.tokens)
    least = matches[matches > 0].min(initial=1)
    if matches.max(initial=1) > LARGEST_WEIGHT or len(roots) * math.log2(least) < -WEIGHT_BITS:
        raise ValueError(
            f"a sketch needs match_weights of at most {LARGEST_WEIGHT}, whose product over the longest "
            f"subsequence is at least 2^−{WEIGHT_BITS}; bring them closer to 1"
        )
    shape = len(roots) + 1, dim
    signs = cache(lambda: random_signs(SIGN_STARTS + dim, seed))  # not until `dim` is known to fit in memory

    def fill(some: slice, control: np.ndarray, rows: np.ndarray, exponents: np.ndarray) -> None:
        state = State(np.empty(shape), np.empty(shape), np.empty(shape[0], np.int64))
        symbols, offsets = Symbols(keys, signs(), gaps, matches, match_decay), items.offsets[some.start : some.stop + 1]
        _sketch_subsequences(items.codes, offsets, symbols, all_lengths, roots, state, control, rows, exponents)

    appends = items.sizes * (len(roots) + np.count_nonzero(roots.real)) + 4
    scratch_bytes = 8 * dim * (2 * len(roots) + 2) + 4 * (SIGN_STARTS + dim)
    return Sketch(dim, appends * COSTS.sketch_entry * (dim + 50), scratch_bytes, fill)


@jit(_nrt=False)
def _sketch_subsequences(codes, offsets, symbols, all_lengths, roots, state, control, rows, exponents):  # type: ignore[no-untyped-def]
    """Sketch each item into `rows`, with its exponent in `exponents`. A row is Σ_n roots[n − 1] · totals[n]."""
    levels, totals, scales = state
    float_mode = flush_denormals()
    for i in range(len(rows)):
        item, top = codes[offsets[i] : offsets[i + 1]], min(len(roots), offsets[i + 1] - offsets[i])
        for n in range(top + 1):
            scales[n] = 0
            for k in range(levels.shape[1]):
                levels[n, k], totals[n, k] = n == 0, 0
        if all_lengths:
            scales[1] = _all_lengths(item, symbols, state, control)
        else:
            _some_lengths(item, symbols, roots[:top], state, control)
        for n in range(top):
            if roots[n].real:
                exponents[i] = max(exponents[i], int(roots[n].imag) + scales[n + 1])
        for n in range(top):
            shift = max(int(roots[n].imag) + scales[n + 1] - exponents[i], -2048)
            factor = math.ldexp(roots[n].real, shift) / math.sqrt(rows.shape[1])
            for k in range(rows.shape[1] if factor else 0):
                rows[i, k] += factor * totals[n + 1, k]
    restore_denormals(float_mode)


@jit(_nrt=False, fastmath={"contract"})
def _append(key, signs, source, factor, keep, target):  # type: ignore[no-untyped-def]
    """target = keep · target + factor · (source with the symbol of this key appended)."""
    dim = np.uint64(len(source))
    shift, first = (key >> np.uint64(32)) % dim, key % np.uint64(SIGN_STARTS)
    for k in range(dim - shift):
        target[k + shift] = keep * target[k + shift] + factor * signs[first + shift + k] * source[k]
    for k in range(shift):
        target[k] = keep * target[k] + factor * signs[first + k] * source[dim - shift + k]


@jit(_nrt=False)
def _shrinks(level: np.ndarray, total: np.ndarray) -> bool:
    """Divide both by 2^SHRINK if either has grown past it, and say whether that happened."""
    large = 0
    for k in range(len(level)):
        large += abs(level[k]) + abs(total[k]) > 2.0**SHRINK
    for k in range(len(level) if large else 0):
        level[k], total[k] = level[k] * 2.0**-SHRINK, total[k] * 2.0**-SHRINK
    return large > 0


@jit(_nrt=False)
def _some_lengths(item: np.ndarray, symbols: Symbols, counted: np.ndarray, state: State, control: np.ndarray) -> None:
    """Each symbol extends level n − 1 into level n, and into total n if counted[n − 1] is not 0."""
    (keys, signs, gaps, matches, _), (levels, totals, scales) = symbols, state
    for position in range(len(item)):
        if stopped(control):
            return
        code = item[position]
        for n in range(min(len(counted), position + 1), 0, -1):
            key, link = mixed(keys[code] + np.uint64(n)), math.ldexp(matches[code], scales[n - 1] - scales[n])
            if counted[n - 1].real:
                _append(key, signs, levels[n - 1], link, 1.0, totals[n])
            if n < len(counted):
                _append(key, signs, levels[n - 1], link, gaps[code], levels[n])
            while (len(item) - position) % CHECK == 1 and _shrinks(levels[n], totals[n]):
                scales[n] += SHRINK


@jit(_nrt=False, fastmath={"contract"})
def _all_lengths(item: np.ndarray, symbols: Symbols, state: State, control: np.ndarray) -> int:
    """One level feeds itself, and the result is the scale of totals[1].

    `prefixes` sums the subsequences of any length from 0, and `ending` those that end at this position. The empty one
    must not decay, so each step gives back what it lost.
    """
    keys, signs, gaps, matches, match_decay = symbols
    prefixes, ending, total, scale, empty = state.levels[0], state.levels[1], state.totals[1], 0, 1.0
    for position in range(len(item)):
        if stopped(control):
            break
        code, decay = item[position], gaps[item[position]]
        _append(mixed(keys[code]), signs, prefixes, matches[code], 0.0, ending)
        for k in range(len(total)):
            total[k] += ending[k]
            prefixes[k] = decay * prefixes[k] + match_decay * ending[k] + (1 - decay) * empty
        if position % CHECK == CHECK - 1 and _shrinks(prefixes, total):
            scale, empty = scale + SHRINK, empty * 2.0**-SHRINK
    return scale


def sketch_substrings(spectrum: Spectrum, items: Sequences, dim: int, seed: int) -> Sketch:
    if spectrum.lengths.high == math.inf and spectrum.repeats != ONCE:  # linear time, where hashing each is quadratic
        return sketch_subsequences(Recurrence(spectrum.lengths, 0.0, spectrum.decay), items, dim, seed)
    keys, binary = token_keys(items.tokens, seed), spectrum.repeats == ONCE
    roots = pack(root_weights(spectrum.lengths, spectrum.decay, spectrum.top(items.longest)))

    def fill(some: slice, control: np.ndarray, rows: np.ndarray, exponents: np.ndarray) -> None:
        longest, offsets = int(items.sizes[some].max()), items.offsets[some.start : some.stop + 1]
        hashes, seen = np.empty(longest, np.uint64), np.empty(binary * 4 * longest, np.uint64)
        _sketch_substrings(items.codes, offsets, keys, roots, hashes, seen, control, rows, exponents)

    seconds = (items.sizes * items.sizes.clip(0, len(roots)) + dim / 2) * COSTS.sketch_substring
    return Sketch(dim, seconds, (8 + 32 * binary) * items.longest, fill)


@jit(_nrt=False)
def _sketch_substrings(codes, offsets, keys, roots, hashes, seen, control, rows, exponents):  # type: ignore[no-untyped-def]
    """Sketch each item into its row, in units of 2^exponents[i], which is the largest weight that the item has.

    In round n, hashes[p] becomes the hash of the n + 1 symbols from position p.
    """
    for i in range(len(rows)):
        item, top = codes[offsets[i] : offsets[i + 1]], min(len(roots), offsets[i + 1] - offsets[i])
        for n in range(top):
            if roots[n].real:
                exponents[i] = max(exponents[i], int(roots[n].imag))
        for n in range(top):
            if stopped(control):
                return
            count = len(item) - n
            for p in range(count):
                hashes[p] = mixed((hashes[p] if n else np.uint64(0)) + keys[np.uint32(item[p + n])])
            if roots[n].real:
                factor = math.ldexp(roots[n].real, max(int(roots[n].imag) - exponents[i], -2048))
                _add_hashes(hashes[:count], factor, seen[: 4 * count], rows[i])


@jit(_nrt=False)
def _add_hashes(hashes: np.ndarray, factor: float, seen: np.ndarray, row: np.ndarray) -> None:
    """Add ± factor to the entry that each hash picks. If `seen` is not empty, it is a hash table that drops repeats."""
    for slot in range(len(seen)):
        seen[slot] = 0
    for value in hashes:
        if len(seen):
            place = np.int64(value % np.uint64(len(seen)))
            while seen[place] and seen[place] != value:
                place -= 1  # a negative place counts from the end
            if seen[place]:
                continue
            seen[place] = value
        row[(value >> np.uint64(32)) % np.uint64(len(row))] += factor * (1.0 - 2.0 * (value & np.uint64(1)))
