"""What the driver hands to the emitted code."""

from typing import NamedTuple

from gapkernel.backends.simd.emitter import Value

# What the lanes compare: one query with several targets, one query with the stripes of a target, or each target
# with itself.
SHARED, STRIPES, OWN = range(3)


class SweepJob(NamedTuple):
    """One query and one pack. Arrays are pointers to their first element."""

    mode: Value
    codes: Value  # the query is codes[start : start + length]
    start: Value
    length: Value
    symbols: Value  # the pack is `height` rows of symbols from row `top`
    top: Value
    height: Value
    chunk: Value
    constants: Value
    levels: Value
    period: Value
    matches: Value  # soft matches by [query symbol, target symbol], `width` to a row
    width: Value
    profile: Value  # the same by [query symbol, row, lane], for SHARED
    carry: Value
    edge: Value
    state: Value  # three tables by [level, column]: the starts, and P and the totals if registers do not hold them
    sums: Value  # the result, by [total, part, lane]; then as much again for the sums of one chunk
    control: Value
    progress: Value  # added to the control for each row done
