"""What the driver hands to the emitted code."""

from typing import NamedTuple

from gapkernel.backends.simd.emitter import Value

# What the lanes compare: one query with several targets, one query with the stripes of one target, or a different
# query with each target.
SHARED, STRIPES, PAIRS = range(3)


class SweepJob(NamedTuple):
    """One query and one pack. Arrays are pointers to their first element."""

    mode: Value
    codes: Value  # the query is codes[start : start + length]
    partners: Value  # for PAIRS, the queries are instead `length` rows of this pack, from row `start`
    start: Value
    length: Value
    symbols: Value  # the pack is `height` rows of symbols, from row `top`
    top: Value
    height: Value
    chunk: Value  # the rows in a chunk
    resumes: Value  # whether `edge` holds the state of an earlier piece of the same target
    constants: Value
    levels: Value
    period: Value
    matches: Value  # soft matches by [target symbol, query symbol], `width` to a row
    width: Value
    profile: Value  # the same by [query symbol, row, lane], for SHARED
    weights: Value  # in float64, by query symbol: the weight of a hard match, and then that of a gap
    row_gaps: Value  # the gap weight of each of `symbols`
    carry: Value
    edge: Value
    state: Value  # the tables by [level, column] that are not in registers
    sums: Value  # the result, by [total, part, lane]; then as much again for the sums of one chunk
    control: Value
    progress: Value  # added to the control for each row done
