"""The compiled loop that finds each occurrence of some patterns in an item, and adds it to its feature.

A pattern picks the symbols at some offsets from a position. Patterns that begin alike share their first steps, so the
steps form a tree, which is listed in preorder. These are the patterns of three symbols with at most one gap:

    depth 0    depth 1    depth 2
    offset 0 ─ offset 1 ─ offset 2     abc
             │          └ offset 3     ab_d
             └ offset 2 ─ offset 3     a_cd

A step is taken for a whole stretch of positions at once, in a few short loops: extend each position's key by a symbol,
look the keys up in the vocabulary, and count them. A key or a node of 0 marks a position where the pattern has failed.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.listing.lister import GAP, MATCH
from gapkernel.backends.listing.vocabulary import NUMBER, START, node_of
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO_EXPONENT, wide

# What becomes of a string that occurs several times in an item. If two items have it a and b times:
SUMMED = 0  # it adds a · b to their value
ONCE = 1  # it adds 1
SMALLER = 2  # it adds min(a, b), because its k-th occurrence in an item is a feature of its own
APART = 3  # as SUMMED, but each occurrence has its own entry in the row, so that it can be explained

STEP = np.dtype(
    [
        ("depth", np.int32),  # the number of steps above it
        ("offset", np.int32),  # where it reads, from the pattern's first position
        ("span", np.int32),  # how many positions the shortest pattern through it covers
        ("symbols", np.int32),  # how many symbols have been read after it
        ("open", np.int32),  # whether it reads nothing, so that any symbol matches
        ("after", np.int32),  # the first step after its subtree
    ]
)

LEAST_POWER, MOST_POWER = -1075, 1024  # of two: the first underflows, and the second overflows
POWERS = np.concatenate([[0.0], np.ldexp(1.0, np.arange(LEAST_POWER + 1, MOST_POWER)), [np.inf]])


class Patterns(NamedTuple):
    steps: np.ndarray  # of STEP
    factors: np.ndarray  # by step, one occurrence is worth factor · 2^exponent. It is 0 where no pattern ends
    exponents: np.ndarray
    shifts: np.ndarray  # by depth, how many bits up its digit goes in the key. A shift of 0 starts a new key
    open_digit: int  # the digit that stands for an open position
    repeats: int
    strands: int  # 2 to read each item's reverse complement too
    barriers: bool  # whether a token without a digit stops even the patterns that would skip it
    anchored: bool  # whether a feature includes the position at which it starts


class Stack(NamedTuple):
    """The prefix of the current pattern at each depth, by [depth, position in the stretch]."""

    keys: np.ndarray
    weights: np.ndarray  # the product of its tokens' weights is weight · 2^exponent
    exponents: np.ndarray
    unread: np.ndarray  # by depth alone: the offset after its last symbol


class Scratch(NamedTuple):
    text: np.ndarray  # the digits of the strand that is being read
    reach: np.ndarray  # by position in `text`, how many positions a pattern may cover from there
    hits: np.ndarray  # by position in the stretch, the node that the current step found
    amounts: np.ndarray  # and the value of that occurrence
    latest: np.ndarray  # by node, one past its last entry, which tells whether the current row has it already


class Details(NamedTuple):
    """What is found beside the rows. Of the arrays by entry, only the one for the patterns' `repeats` is not empty."""

    peaks: np.ndarray  # by item, the largest exponent of one occurrence's value, before the item's scale
    errors: np.ndarray  # SUMMED: what rounding has left out of the entry's value so far
    counts: np.ndarray  # ONCE and SMALLER: how often the entry's string has occurred on this strand
    origins: np.ndarray  # APART: the occurrence's position · the number of steps + its last step


@jit(_nrt=False)
def list_occurrences(batch, patterns, table, stack, scratch, control, entries, details):  # type: ignore[no-untyped-def]
    """Fill in `entries` and `details` for the items of a `Batch`, with the nodes of `table` as the features."""
    steps, count, weighted, stretch = patterns.steps, 0, batch.token_weights.shape[1] > 0, len(scratch.hits)
    for i, index in enumerate(batch.indices):
        item, first, peak = batch.codes[batch.offsets[index] : batch.offsets[index + 1]], count, ZERO_EXPONENT
        for strand in range(patterns.strands):
            _write_strand(item, batch.digits, strand, patterns.barriers, scratch)
            for entry in range(first, min(count, len(details.counts))):
                details.counts[entry] = 0
            for start in range(0, len(item), stretch):
                for p in range(min(stretch, len(item) - start)):
                    stack.keys[0, p] = node_of(table, NUMBER | start + p) << 32 if patterns.anchored else START
                number = 0
                while number < len(steps):
                    if stopped(control):
                        return
                    step, factor = steps[number], patterns.factors[number]
                    width = min(stretch, len(item) - start - step.span + 1)
                    if width <= 0:
                        number = step.after
                        continue
                    keys, hits = stack.keys[step.depth + 1, :width], scratch.hits[:width]
                    _extend(stack.keys[step.depth], step, patterns, scratch, start, keys)
                    if weighted:
                        _weigh(item[start:], batch.token_weights, step.depth, step.offset, stack, keys)
                    is_full = patterns.shifts[step.depth + 1] == 0 and step.after > number + 1
                    if (factor or is_full) and _look_up(table, keys, is_full, hits) and factor:
                        exponent, amounts = patterns.exponents[number], scratch.amounts[:width]
                        scaled = factor * batch.scales[i], exponent + batch.scale_exponents[i]
                        peak = max(peak, exponent + _value(*scaled, weighted, stack, step.depth + 1, hits, amounts))
                        origin = start * len(steps) + number
                        count = _count(width, origin, patterns, table, scratch, first, count, entries, details)
                    number += 1
        entries.offsets[i + 1], details.peaks[i] = count, peak


@jit(_nrt=False, forceinline=True)
def _write_strand(item, digits, reverse, barriers, scratch):  # type: ignore[no-untyped-def]
    reach = 0
    for p in range(len(item) - 1, -1, -1):
        digit = digits[np.uint32(item[len(item) - 1 - p if reverse else p])]
        reach = reach + 1 if digit or not barriers else 0
        scratch.text[p] = 5 - digit if reverse else digit  # the digits of complementary bases add up to 5
        scratch.reach[p] = reach


@jit(_nrt=False, forceinline=True)
def _extend(prefixes, step, patterns, scratch, start, keys):  # type: ignore[no-untyped-def]
    """Make each position's key from its prefix and the digit that this step reads there."""
    text, reach = scratch.text[start + step.offset :], scratch.reach[start:]
    shift, span, is_open = patterns.shifts[step.depth], step.span, step.open
    for p in range(len(keys)):
        digit = patterns.open_digit if is_open else np.int64(text[p])
        fits = (prefixes[p] != 0) & (digit != 0) & (reach[p] >= span)
        keys[p] = prefixes[p] | digit << shift if fits else 0


@jit(_nrt=False)
def _weigh(item, token_weights, depth, offset, stack, keys):  # type: ignore[no-untyped-def]
    """Multiply each prefix's weight by that of the token matched at `offset`, and of the tokens skipped before it."""
    weights, exponents = stack.weights, stack.exponents
    for p in range(len(keys)):
        weight, exponent = wide(weights[depth, p] * token_weights[MATCH, item[p + offset]], exponents[depth, p])
        for gap in range(p + stack.unread[depth], p + offset):
            weight, exponent = wide(weight * token_weights[GAP, item[gap]], exponent)
        weights[depth + 1, p], exponents[depth + 1, p] = weight, exponent
        keys[p] *= weight != 0
    stack.unread[depth + 1] = offset + 1


@jit(_nrt=False, forceinline=True)
def _look_up(table, keys, is_full, hits):  # type: ignore[no-untyped-def]
    """Find the keys' nodes, and say whether there are any. A key that `is_full` is replaced by a link to its node."""
    any_node = 0
    for p in range(len(hits)):
        hits[p] = node_of(table, keys[p]) if keys[p] else 0
        any_node |= hits[p]
    for p in range(len(hits) if is_full else 0):
        keys[p] = hits[p] << 32
    return any_node != 0


@jit(_nrt=False, forceinline=True)
def _value(factor, exponent, weighted, stack, depth, hits, amounts):  # type: ignore[no-untyped-def]
    """Write each occurrence's value to `amounts`, and return the highest exponent that token weights added."""
    highest, plain = ZERO_EXPONENT if weighted else 0, factor * _power(exponent)
    for p in range(len(hits)):
        amounts[p] = plain
    for p in range(len(hits) if weighted else 0):
        amounts[p] = factor * stack.weights[depth, p] * _power(exponent + stack.exponents[depth, p])
        highest = max(highest, stack.exponents[depth, p]) if hits[p] else highest
    return highest


@jit(_nrt=False, forceinline=True)
def _power(exponent: int) -> float:
    return POWERS[min(max(exponent, LEAST_POWER), MOST_POWER) - LEAST_POWER]


@jit(_nrt=False, forceinline=True)
def _count(width, origin, patterns, table, scratch, first, count, entries, details):  # type: ignore[no-untyped-def]
    """Add the step's occurrences to the row whose entries are `first` to `count`, and return its new `count`."""
    repeats, values = patterns.repeats, entries.values
    for p in range(width):
        node, amount = scratch.hits[p], scratch.amounts[p]
        if not node:
            continue
        entry, count = _entry(node, scratch.latest, count if repeats == APART else first, count, entries.nodes)
        if repeats == SUMMED:  # Kahan's sum, since a feature may occur millions of times
            amount, before = amount + details.errors[entry], values[entry]
            values[entry] = before + amount
            details.errors[entry] = amount - (values[entry] - before)
        elif repeats == APART:
            values[entry], details.origins[entry] = amount, origin + p * len(patterns.steps)
        else:
            details.counts[entry] += 1
            if details.counts[entry] > 1:  # a repeat is left out, or is the string's node marked with the count
                node = 0 if repeats == ONCE else node_of(table, node << 32 | NUMBER | details.counts[entry])
                if not node:
                    continue
                entry, count = _entry(node, scratch.latest, first, count, entries.nodes)
            values[entry] += amount
    return count


@jit(_nrt=False, forceinline=True)
def _entry(node: int, latest: np.ndarray, first: int, count: int, nodes: np.ndarray) -> tuple[Any, Any]:
    """The node's entry from `first` on, which is appended if there is none, and the new number of entries.

    Whether a node is new cannot be predicted, so this uses arithmetic in place of a branch.
    """
    last = np.int64(latest[np.uint64(node)]) - 1
    is_new = last < first
    entry = last + is_new * (count - last)
    nodes[np.uint64(entry)], latest[np.uint64(node)] = node, entry + 1
    return np.uint64(entry), count + is_new
