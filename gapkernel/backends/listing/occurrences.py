"""The compiled loop that follows a list of steps at each position, and adds up the occurrences of each feature."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.backends.listing.steps import AFTER, DEPTH, OFFSET, OPEN, SPAN
from gapkernel.backends.listing.vocabulary import NUMBER, START, node_of
from gapkernel.backends.repeats import ONCE, SMALLER, SUMMED
from gapkernel.jit import jit
from gapkernel.numerics.compiled import ZERO_EXPONENT, wide

# With SMALLER, an item's k-th occurrence of a string is a feature of its own, so two items share the smaller count.
APART = 3  # a further kind of `repeats`: each occurrence has its own entry, whose tally is position · steps + step

LEAST_POWER, MOST_POWER = -1075, 1023
POWERS = np.ldexp(1.0, np.arange(LEAST_POWER + 1, MOST_POWER + 1))
POWERS = np.concatenate([[0.0], POWERS, [np.inf]])  # of two, from one that underflows to one that overflows


@jit(_nrt=False)
def list_occurrences(  # type: ignore[no-untyped-def]
    codes, offsets, indices, digits, token_weights, scales, scale_exponents,
    steps, factors, factor_exponents, shifts, open_digit, repeats, strands, barriers, anchored,
    keys, slots, grows, latest, path, weights, control, ends, nodes, values, tallies, peaks,
):  # fmt: skip
    """Fill in the rows `ends`, `nodes` and `values`, and in `peaks` the largest exponent in each, before its scale.

    A digit of this depth goes `shifts[depth]` bits up in its key, and a shift of 0 starts a new key. With `barriers`,
    no pattern may cover a token without a digit. With `anchored`, a feature starts with its position.

    latest[node] is one past the node's last entry. An entry's tally is its rounding error if values are SUMMED, and
    otherwise its count on this strand. At each depth, `path` holds the key so far, the offset after the last symbol,
    and the exponent of `weights`, which is the product of the tokens' weights.
    """
    prefixes, nexts, exponents = path[0], path[1], path[2]
    count, weighted = 0, token_weights.shape[1] > 0
    prefixes[0], nexts[0], exponents[0], weights[0] = START, 0, 0, 1.0
    for i in range(len(indices)):
        start, size = offsets[indices[i]], offsets[indices[i] + 1] - offsets[indices[i]]
        first, peak = count, ZERO_EXPONENT
        for strand in range(strands):
            origin, direction = (start + size - 1, -1) if strand else (start, 1)
            for entry in range(first, count if repeats != SUMMED else first):
                tallies[entry] = 0
            limit = 0 if barriers else size
            for p in range(size):
                if stopped(control):
                    return
                limit, here, step = max(limit, p), origin + direction * p, 0
                while limit < size and digits[codes[origin + direction * limit]]:
                    limit += 1
                if anchored:
                    prefixes[0] = node_of(keys, slots, NUMBER | p, grows) << 32
                while step < len(steps) and prefixes[0]:
                    at = np.uint64(step)
                    depth, offset, step = np.uint64(steps[at, DEPTH]), steps[at, OFFSET], np.int64(steps[at, AFTER])
                    if p + steps[at, SPAN] > limit:
                        continue
                    code, below = np.uint32(codes[np.uint64(here + direction * offset)]), depth + np.uint64(1)
                    digit = open_digit if steps[at, OPEN] else 5 - digits[code] if strand else np.int64(digits[code])
                    if not digit:
                        continue
                    key, factor, exponent = prefixes[depth] | digit << shifts[depth], factors[at], factor_exponents[at]
                    if weighted:
                        weight, power = wide(weights[depth] * token_weights[0, code], exponents[depth])
                        for skipped in range(here + nexts[depth], here + offset):
                            weight, power = wide(weight * token_weights[1, codes[skipped]], power)
                        if not weight:
                            continue
                        weights[below], exponents[below], nexts[below] = weight, power, offset + 1
                        factor, exponent = factor * weight, exponent + power

                    links = shifts[below] == 0 and step > np.int64(at) + 1
                    node = node_of(keys, slots, key, grows) if factor or links else 0
                    if node or not links:
                        prefixes[below], step = node << 32 if links else key, np.int64(at) + 1
                    if not (node and factor):
                        continue

                    peak = max(peak, exponent)
                    power = min(max(exponent + scale_exponents[i], LEAST_POWER), MOST_POWER + 1)
                    value = factor * scales[i] * POWERS[np.uint64(power - LEAST_POWER)]
                    entry = np.int64(latest[np.uint64(node)]) - 1
                    if entry >= first and ONCE <= repeats <= SMALLER:
                        tallies[entry] += 1
                        if tallies[entry] > 1:
                            mark = node << 32 | NUMBER | int(tallies[entry])
                            node = node_of(keys, slots, mark, grows) if repeats == SMALLER else 0
                            if not node:
                                continue
                            entry = np.int64(latest[node]) - 1
                    if entry < first or repeats == APART:
                        new, count = np.uint64(count), count + 1
                        nodes[new], values[new], latest[np.uint64(node)] = node, value, count
                        tallies[new] = p * len(steps) + np.int64(at) if repeats == APART else repeats != SUMMED
                    elif repeats == SUMMED:  # Kahan's sum, since a feature may occur millions of times
                        old = np.uint64(entry)
                        value += tallies[old]
                        total = values[old] + value
                        values[old], tallies[old] = total, value - (total - values[old])
                    else:
                        values[entry] += value
        ends[i + 1], peaks[i] = count, peak
