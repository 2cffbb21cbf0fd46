"""The two compiled loops that find the features of items, and add up their occurrences.

`list_patterns` visits each occurrence, so it serves where gaps are bounded. It goes depth first through the ways to
place them. These are the ways for three symbols and at most one gap:

    depth 0    depth 1    depth 2
    offset 0 ─ offset 1 ─ offset 2     abc
             │          └ offset 3     ab_d
             └ offset 2 ─ offset 3     a_cd

A step is taken for a whole stretch of positions at once, in a few short loops: extend each position's key by a symbol,
look the keys up in the vocabulary, and count them. A key or a node of 0 marks a position where the pattern has failed.

`list_subsequences` serves unbounded gaps, whose occurrences are too many to visit. It spells each subsequence once.

In both, an occurrence's *amount* is the product of its symbols' factors. Those are packed wide numbers, except that
`list_subsequences`, which spends its time on them, also takes floats.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.growth import ONCE, SUMMED
from gapkernel.backends.listing.vocabulary import NUMBER, START, node_of
from gapkernel.backends.simd.emitter import stopped
from gapkernel.jit import jit
from gapkernel.numerics.compiled import kahan, plus, settled, times

LEAST_POWER, MOST_POWER = -1075, 1024  # of two: the first underflows, and the second overflows
POWERS = np.concatenate([[0.0], np.ldexp(1.0, np.arange(LEAST_POWER + 1, MOST_POWER)), [np.inf]])


class Batch(NamedTuple):
    """Some items. If both strands count, the reverse complement of the whole batch follows it in `digits`."""

    digits: np.ndarray  # by position; 0 for a token that the lister does not know
    offsets: np.ndarray
    matches: np.ndarray  # by position, the factor for matching it. It is empty if no token has a factor of its own
    gaps: np.ndarray  # and for skipping it
    scales: np.ndarray  # by item, the packed factor of all its features


class Rules(NamedTuple):
    """What a lister counts. A depth is the number of symbols that are read before the next."""

    open_digits: np.ndarray  # by [pattern, depth]: the digit that stands for any symbol there, or 0 to read the symbol
    factors: np.ndarray  # by pattern
    roots: np.ndarray  # by depth, the packed factor of a feature that ends there, or 0 if none does
    decays: np.ndarray  # by the number of gaps, their packed factor where no token has its own
    shifts: np.ndarray  # by depth; see `digit_shifts`
    shortest: int
    max_gaps: int
    repeats: int
    strands: int
    barriers: bool  # whether a token without a digit stops even the patterns that leave it open
    anchored: bool  # whether a feature includes the position at which it starts


class Entries(NamedTuple):
    """Room for a batch's rows. Row i is the entries from offsets[i] to offsets[i + 1]."""

    offsets: np.ndarray
    nodes: np.ndarray
    values: np.ndarray
    errors: np.ndarray  # SUMMED: what rounding has left out of the entry's value so far
    counts: np.ndarray  # otherwise: how often the entry's string has occurred on this strand
    latest: np.ndarray  # by node, one past its last entry, which tells whether the current row has it already


class Stack(NamedTuple):
    """The current prefix at each depth. The first two arrays are by [depth, position]."""

    keys: np.ndarray  # `list_subsequences` has one prefix for all positions, and so one column
    amounts: np.ndarray
    starts: np.ndarray  # the first offset, or position, from which the next symbol can be taken
    nexts: np.ndarray  # and the one that is tried next


class Neighbours(NamedTuple):
    """For each position, the nearest ones with the same digit. The first array is −1 where there is none."""

    earlier: np.ndarray
    later: np.ndarray  # its last place is spare
    last_seen: np.ndarray  # by digit, for filling those in


class Hits(NamedTuple):
    """What the current step found, by position in the stretch."""

    nodes: np.ndarray
    values: np.ndarray


class Shares(NamedTuple):
    """For an explanation, each occurrence times its feature's weight is divided among the positions that it matches."""

    weights: np.ndarray  # by node
    totals: np.ndarray  # by position; it is empty if nothing is explained


@jit(_nrt=False)
def list_patterns(batch, rules, table, stack, hits, entries, shares, control):  # type: ignore[no-untyped-def]
    """Fill in the `entries`, with the nodes of `table` as the features."""
    count: Any = np.int64(0)
    stretch = len(hits.nodes)
    for item in range(len(batch.scales)):
        first, start, stop = count, batch.offsets[item], batch.offsets[item + 1]
        for _ in range(rules.strands):
            for entry in range(first, min(count, len(entries.counts))):
                entries.counts[entry] = 0
            for at in range(start, stop, stretch):
                for p in range(min(stretch, stop - at)):
                    stack.keys[0, p] = node_of(table, NUMBER | at + p - start) << 32 if rules.anchored else START
                for pattern, factor in enumerate(rules.factors):
                    depth = stack.nexts[0] = np.int64(0)
                    while depth >= 0 and not stopped(control):
                        offset = stack.nexts[depth]
                        width = min(stretch, stop - at - offset - max(rules.shortest - depth - 1, 0))
                        if width <= 0 or offset > depth + rules.max_gaps * (depth > 0):
                            depth -= 1
                            continue
                        _step(batch, rules, stack, pattern, depth, at + offset, width)
                        stack.nexts[depth] = stack.nexts[depth + 1] = offset + 1
                        goes_on, nodes = depth + 1 < len(rules.roots), hits.nodes[:width]
                        is_full = goes_on and rules.shifts[depth + 1] == 0
                        root = times(times(rules.roots[depth], batch.scales[item]), rules.decays[offset - depth])
                        if (root.real or is_full) and _look_up(table, stack.keys[depth + 1], is_full, nodes):
                            hits.values[:width] = factor * _value(1.0, root)
                            for p in range(width if len(batch.matches) else 0):
                                hits.values[p] = _value(stack.amounts[depth + 1, p], root)
                            count = _count(hits, width if root.real else 0, rules.repeats, table, entries, first, count)
                            if len(shares.totals):
                                _share(nodes, hits.values, stack.nexts[: depth + 1], shares.weights, shares.totals[at:])
                        depth += goes_on
            start, stop = len(batch.digits) - stop, len(batch.digits) - start  # the other strand
        entries.offsets[item + 1] = count


@jit(_nrt=False, forceinline=True)
def _step(batch, rules, stack, pattern, depth, at, width):  # type: ignore[no-untyped-def]
    """Make the prefixes of the next depth, by matching the symbols from `at` on. Those of this depth skip them."""
    digits, prefixes, keys = batch.digits[at:], stack.keys[depth], stack.keys[depth + 1]
    shift, open_digit, barriers = rules.shifts[depth], rules.open_digits[pattern, depth], rules.barriers
    for p in range(width):
        digit = open_digit if open_digit != 0 and (digits[p] != 0 or not barriers) else np.int64(digits[p])
        keys[p] = prefixes[p] | digit << shift if (prefixes[p] != 0) & (digit != 0) else 0
    matches, gaps, before, after = batch.matches[at:], batch.gaps[at:], stack.amounts[depth], stack.amounts[depth + 1]
    for p in range(width if len(batch.matches) else 0):
        after[p] = settled(times(before[p], matches[p]))
        before[p] = settled(times(before[p], gaps[p])) if depth else before[p]
        keys[p] *= after[p].real != 0


@jit(_nrt=False, forceinline=True)
def _look_up(table, keys, is_full, nodes):  # type: ignore[no-untyped-def]
    """Find the keys' nodes, and say whether there are any. A key that `is_full` is replaced by a link to its node."""
    any_node = 0
    for p in range(len(nodes)):
        nodes[p] = node_of(table, keys[p]) if keys[p] else 0
        any_node |= nodes[p]
    for p in range(len(nodes) if is_full else 0):
        keys[p] = nodes[p] << 32
    return any_node != 0


@jit(_nrt=False, forceinline=True)
def _value(amount: complex, root: complex) -> float:
    """An amount times a packed factor, as a float. A plain amount has no imaginary part, so its exponent is 0."""
    power = min(max(int(amount.imag + root.imag), LEAST_POWER), MOST_POWER)
    return amount.real * (root.real * POWERS[power - LEAST_POWER])


@jit(_nrt=False, forceinline=True)
def _count(hits, width, repeats, table, entries, first, count):  # type: ignore[no-untyped-def]
    """Add the step's occurrences to the row whose entries are `first` to `count`, and return its new `count`."""
    values = entries.values
    for p in range(width):
        node, value = hits.nodes[p], hits.values[p]
        if not node:
            continue
        entry, count = _entry(node, entries, first, count)
        if repeats == SUMMED:
            values[entry], entries.errors[entry] = kahan(values[entry], entries.errors[entry], value)
            continue
        entries.counts[entry] += 1
        if entries.counts[entry] > 1:  # a repeat is left out, or is the string's node marked with the count
            node = 0 if repeats == ONCE else node_of(table, node << 32 | NUMBER | entries.counts[entry])
            if not node:
                continue
            entry, count = _entry(node, entries, first, count)
        values[entry] += value
    return count


@jit(_nrt=False, forceinline=True)
def _entry(node: int, entries: Entries, first: int, count: int) -> tuple[Any, Any]:
    """The node's entry from `first` on, which is appended if there is none, and the new number of entries.

    Whether a node is new cannot be predicted, so this uses arithmetic in place of a branch.
    """
    last = np.int64(entries.latest[np.uint64(node)]) - 1
    is_new = last < first
    entry = last + is_new * (count - last)
    entries.nodes[np.uint64(entry)], entries.latest[np.uint64(node)] = node, entry + 1
    return np.uint64(entry), count + is_new


@jit(_nrt=False)
def _share(nodes, values, nexts, weights, totals):  # type: ignore[no-untyped-def]
    """Add the step's occurrences to `Shares`. At each depth, they matched the offset before the one in `nexts`."""
    for p, node in enumerate(nodes):
        for offset in nexts[: len(nexts) if weights[node] else 0]:
            totals[p + offset - 1] += values[p] * weights[node] / len(nexts)


@jit(_nrt=False)
def list_subsequences(batch, rules, table, stack, neighbours, entries, control):  # type: ignore[no-untyped-def]
    """Walk each item's subsequences depth first. Each is extended by every symbol that follows its first occurrence.

    amounts[depth, p] is the amount of the prefix's occurrences before p, with the gaps up to p. The `table` must grow.
    """
    (keys, amounts, starts, nexts), count, zero = stack, 0, stack.amounts.dtype.type(0)
    earlier, later, last_seen = neighbours
    for p, digit in enumerate(batch.digits):
        earlier[p], later[p], later[last_seen[digit]], last_seen[digit] = last_seen[digit], len(batch.digits), p, p
    for item in range(len(batch.scales)):
        first, stop = batch.offsets[item], batch.offsets[item + 1]
        depth, starts[0], nexts[0], keys[0, 0] = 0, first, first, START
        while depth >= 0 and not stopped(control):
            p, prefix = nexts[depth], amounts[depth]
            nexts[depth] = p + 1
            if p + max(rules.shortest - depth, 1) > stop:
                depth -= 1
                continue
            if earlier[p] >= starts[depth] or not batch.digits[p]:  # the symbol has been tried, or is unknown
                continue
            before, q = zero, p  # the longer subsequence ends wherever this symbol is, from p on
            while q < stop:
                before, q = plus(before, prefix[q - first]), later[q]
            total = times(before, batch.matches[p])
            if not total.real:
                continue
            key = keys[depth, 0] | np.int64(batch.digits[p]) << rules.shifts[depth]
            root, goes_on = times(rules.roots[depth], batch.scales[item]), depth + 1 < len(rules.roots)
            is_full = goes_on and rules.shifts[depth + 1] == 0
            node = node_of(table, key) if root.real or is_full else 0
            if root.real:
                entries.nodes[count], entries.values[count], count = node, _value(total, root), count + 1
            if goes_on:
                depth, amount, match, digit = depth + 1, zero, batch.matches[p], batch.digits[p]
                digits, gaps, shorter = batch.digits[p:stop], batch.gaps[p:], prefix[p - first :]
                longer = amounts[depth, p + 1 - first :]
                for k in range(len(digits)):
                    longer[k] = amount = plus(times(amount, gaps[k]), times(shorter[k], match) * (digits[k] == digit))
                keys[depth, 0], starts[depth], nexts[depth] = node << 32 if is_full else key, p + 1, p + 1
        entries.offsets[item + 1] = count
