"""The compiled loop that follows a list of steps, and adds up the occurrences of each feature.

A step is taken for a whole stretch of positions at once, in a few short loops: extend the keys, look them up, and count
them. A key or a node of 0 marks a position at which the pattern has failed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.listing.steps import AFTER, DEPTH, OFFSET, OPEN, SPAN
from gapkernel.backends.listing.vocabulary import NUMBER, START, node_of
from gapkernel.backends.repeats import ONCE, SUMMED
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO_EXPONENT, wide

# With SMALLER, an item's k-th occurrence of a string is a feature of its own, so two items share the smaller count.
APART = 3  # a further kind of `repeats`: each occurrence has its own entry, whose tally is position · steps + step

LEAST_POWER, MOST_POWER = -1075, 1024  # of two: the first underflows, and the second overflows
POWERS = np.concatenate([[0.0], np.ldexp(1.0, np.arange(LEAST_POWER + 1, MOST_POWER)), [np.inf]])


@jit(_nrt=False)
def list_occurrences(  # type: ignore[no-untyped-def]
    codes, offsets, indices, digits, token_weights, scales, scale_exponents,
    steps, factors, factor_exponents, shifts, open_digit, repeats, strands, barriers, anchored, keys, slots, grows,
    latest, text, prefixes, weights, exponents, nexts, found, amounts, control, ends, nodes, values, tallies, peaks,
):  # fmt: skip
    """Fill in the rows `ends`, `nodes` and `values`, and in `peaks` the largest exponent in each, before its scale.

    A digit of this depth goes `shifts[depth]` bits up in its key, and a shift of 0 starts a new key. With `barriers`,
    no pattern may cover a token without a digit. With `anchored`, a feature starts with its position.

    By [depth, position of the stretch], `prefixes` holds the key so far, and `weights` · 2^`exponents` the product of
    the tokens' weights. nexts[depth] is the offset after the last symbol read.
    """
    count, weighted = 0, token_weights.shape[1] > 0
    for i in range(len(indices)):
        item, first, peak = codes[offsets[indices[i]] : offsets[indices[i] + 1]], count, ZERO_EXPONENT
        for strand in range(strands):
            _write_strand(item, digits, strand, barriers, text[0], text[1])
            for entry in range(first, count if repeats != SUMMED else first):
                tallies[entry] = 0
            for start in range(0, len(item), len(found)):
                for p in range(min(len(found), len(item) - start)):
                    prefixes[0, p] = node_of(keys, slots, NUMBER | start + p, grows) << 32 if anchored else START
                step = 0
                while step < len(steps):
                    if stopped(control):
                        return
                    depth, offset, span = steps[step, DEPTH], steps[step, OFFSET], steps[step, SPAN]
                    width = min(len(found), len(item) - start - span + 1)
                    if width <= 0:
                        step = steps[step, AFTER]
                        continue
                    own, hits = prefixes[depth + 1, :width], found[:width]
                    fixed = open_digit if steps[step, OPEN] else 0
                    _extend(
                        prefixes[depth], text[0, start + offset :], fixed, shifts[depth], text[1, start:], span, own
                    )
                    if weighted:
                        _weigh(item[start:], token_weights, nexts[depth], offset, depth, weights, exponents, own)
                        nexts[depth + 1] = offset + 1
                    links = shifts[depth + 1] == 0 and steps[step, AFTER] > step + 1
                    if (factors[step] or links) and _look_up(own, keys, slots, grows, links, hits) and factors[step]:
                        factor, exponent = factors[step] * scales[i], factor_exponents[step]
                        highest = _fill_amounts(
                            factor, exponent + scale_exponents[i], weighted, weights[depth + 1], exponents[depth + 1],
                            hits, amounts,
                        )  # fmt: skip
                        peak, place = max(peak, exponent + highest), start * len(steps) + step
                        count = _count(
                            hits, amounts, repeats, place, len(steps), keys, slots, grows, latest, first, count,
                            nodes, values, tallies,
                        )  # fmt: skip
                    step += 1
        ends[i + 1], peaks[i] = count, peak


@jit(_nrt=False, forceinline=True)
def _write_strand(item, digits, reverse, barriers, text, room):  # type: ignore[no-untyped-def]
    """The strand's digits, and at each position how many symbols a pattern may cover from there."""
    run = 0
    for p in range(len(item) - 1, -1, -1):
        digit = digits[np.uint32(item[len(item) - 1 - p if reverse else p])]
        run = run + 1 if digit or not barriers else 0
        text[p], room[p] = 5 - digit if reverse else digit, run  # the digits of complementary bases add up to 5


@jit(_nrt=False, forceinline=True)
def _extend(prefixes, text, fixed, shift, room, span, extended):  # type: ignore[no-untyped-def]
    """Add a digit to each key: the text's, or `fixed` if that is not 0."""
    for p in range(len(extended)):
        digit = fixed if fixed else np.int64(text[p])
        fits = (prefixes[p] != 0) & (digit != 0) & (room[p] >= span)
        extended[p] = prefixes[p] | digit << shift if fits else 0


@jit(_nrt=False)
def _weigh(item, token_weights, skipped, offset, depth, weights, exponents, extended):  # type: ignore[no-untyped-def]
    """Multiply in the weights of the tokens from `skipped` up to the one matched at `offset`."""
    for p in range(len(extended)):
        weight, exponent = wide(weights[depth, p] * token_weights[0, item[p + offset]], exponents[depth, p])
        for gap in range(p + skipped, p + offset):
            weight, exponent = wide(weight * token_weights[1, item[gap]], exponent)
        weights[depth + 1, p], exponents[depth + 1, p] = weight, exponent
        extended[p] *= weight != 0


@jit(_nrt=False, forceinline=True)
def _look_up(extended, keys, slots, grows, links, hits):  # type: ignore[no-untyped-def]
    """Find the keys' nodes, and say whether there are any. With `links`, each node starts its position's next key."""
    any_node = 0
    for p in range(len(hits)):
        hits[p] = node_of(keys, slots, extended[p], grows) if extended[p] else 0
        any_node |= hits[p]
    for p in range(len(hits) if links else 0):
        extended[p] = hits[p] << 32
    return any_node != 0


@jit(_nrt=False, forceinline=True)
def _fill_amounts(factor, exponent, weighted, weights, exponents, hits, amounts):  # type: ignore[no-untyped-def]
    """The value of the occurrence at each position. It returns the highest exponent that token weights add."""
    highest, plain = ZERO_EXPONENT if weighted else 0, factor * _power(exponent)
    for p in range(len(hits)):
        amounts[p] = plain
    for p in range(len(hits) if weighted else 0):
        amounts[p] = factor * weights[p] * _power(exponent + exponents[p])
        highest = max(highest, exponents[p]) if hits[p] else highest
    return highest


@jit(_nrt=False, forceinline=True)
def _power(exponent: int) -> float:
    return POWERS[min(max(exponent, LEAST_POWER), MOST_POWER) - LEAST_POWER]


@jit(_nrt=False, forceinline=True)
def _count(hits, amounts, repeats, place, stride, keys, slots, grows, latest, first, count, nodes, values, tallies):  # type: ignore[no-untyped-def]
    """Add the occurrences to the row that starts at entry `first`, and return the number of entries.

    An entry's tally is its rounding error if values are SUMMED, and otherwise its count on this strand.
    """
    for p in range(len(hits)):
        if not hits[p]:
            continue
        entry, count = _entry(hits[p], latest, count if repeats == APART else first, count, nodes)
        if repeats == SUMMED:  # Kahan's sum, since a feature may occur millions of times
            amount, before = amounts[p] + tallies[entry], values[entry]
            values[entry] = before + amount
            tallies[entry] = amount - (values[entry] - before)
        elif repeats == APART:
            values[entry], tallies[entry] = amounts[p], place + p * stride
        else:
            tallies[entry] += 1
            if tallies[entry] > 1:
                node = (
                    0 if repeats == ONCE else node_of(keys, slots, hits[p] << 32 | NUMBER | int(tallies[entry]), grows)
                )
                if not node:
                    continue
                entry, count = _entry(node, latest, first, count, nodes)
            values[entry] += amounts[p]
    return count


@jit(_nrt=False, forceinline=True)
def _entry(node: int, latest: np.ndarray, first: int, count: int, nodes: np.ndarray) -> tuple[Any, Any]:
    """The node's entry from `first` on, made if there is none, and the number of entries. It does not branch.

    latest[node] is one past the node's last entry.
    """
    last = np.int64(latest[np.uint64(node)]) - 1
    is_new = last < first
    entry = last + is_new * (count - last)
    nodes[np.uint64(entry)], latest[np.uint64(node)] = node, entry + 1
    return np.uint64(entry), count + is_new
