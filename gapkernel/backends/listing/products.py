"""Sparse rows times a dense array, and their transpose times one."""

from __future__ import annotations

import numpy as np

from gapkernel.backends.control import stopped
from gapkernel.jit import jit

PART = 4096  # entries of a row that are summed apart, so that rounding does not grow with its length


@jit(_nrt=False)
def scatter(offsets, features, values, V, control, weights):  # type: ignore[no-untyped-def]
    """weights += rowsᵀ @ V. An item whose weights are all 0, as most are in an SVM, costs nothing."""
    for i in range(len(V)):
        if stopped(control):
            return
        counts = False
        for factor in V[i]:
            counts |= factor != 0
        start, stop = np.uint64(offsets[i]), np.uint64(offsets[i + 1] if counts else offsets[i])
        if V.shape[1] == 1:
            factor = V[i, 0]
            for k in range(start, stop):
                weights[np.uint32(features[k]), 0] += factor * values[k]
        else:
            for k in range(start, stop):
                row, value = weights[np.uint32(features[k])], values[k]
                for output in range(len(row)):
                    row[output] += V[i, output] * value


@jit(_nrt=False, fastmath={"reassoc", "contract"})
def gather(offsets, features, values, weights, sums, control, out):  # type: ignore[no-untyped-def]
    """out += rows @ weights. `sums` is zeros, one for each output."""
    for i in range(len(out)):
        for first in range(offsets[i], offsets[i + 1], PART):
            if stopped(control):
                return
            start, stop = np.uint64(first), np.uint64(min(first + PART, offsets[i + 1]))
            if len(sums) == 1:
                total = 0.0
                for k in range(start, stop):
                    total += values[k] * weights[np.uint32(features[k]), 0]
                out[i, 0] += total
                continue
            for k in range(start, stop):
                row, value = weights[np.uint32(features[k])], values[k]
                for output in range(len(sums)):
                    sums[output] += value * row[output]
            for output in range(len(sums)):
                out[i, output], sums[output] = out[i, output] + sums[output], 0.0
