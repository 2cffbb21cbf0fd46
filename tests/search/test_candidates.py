"""The searches among signatures, against all their distances."""

import numpy as np
import pytest

from gapkernel.core.tile import new_control
from gapkernel.search import candidates


def signatures(count, seed):
    """Only ten bits vary, so that many distances are equal and many items share a bucket."""
    words = np.zeros((count, candidates.WORDS), np.uint64)
    words[:, ::7] = np.random.default_rng(seed).integers(0, 32, (count, 2))
    return candidates.Signatures(words, np.arange(count))


def distances(rows, columns, mask=2**64 - 1):
    return np.bitwise_count((rows.words[:, None] ^ columns.words) & mask).sum(axis=2)


@pytest.mark.parametrize(("count", "too_far"), [(1, 513), (7, 513), (7, 2), (200, 513)])
def test_the_closest_are_those_of_a_stable_sort_however_many_blocks_they_come_in(count, too_far, monkeypatch):
    monkeypatch.setattr(candidates, "BLOCK_ENTRIES", 20 * 9)
    rows, columns = signatures(20, 0), signatures(200, 1)
    apart = distances(rows, columns)
    best = np.argsort(apart, axis=1, kind="stable")[:, :count]
    found = candidates._closest(rows, columns, count, too_far, 0, new_control())
    expected = [(i, j) for i, row in enumerate(best) for j in sorted(row) if apart[i, j] < too_far]
    assert sorted(zip(*found, strict=True)) == expected


@pytest.mark.parametrize("symmetric", [True, False])
def test_buckets_give_each_close_pair_that_agrees_on_a_mask_once(symmetric):
    rows, masks = signatures(90, 0), signatures(4, 2).words
    columns = rows if symmetric else signatures(70, 1)
    parts = [candidates._by_buckets(rows, columns, 3, masks, number, new_control()) for number in range(len(masks))]
    wanted = (distances(rows, columns) <= 3) & np.any([distances(rows, columns, mask) == 0 for mask in masks], axis=0)
    expected = np.argwhere(np.tril(wanted, -1) if symmetric else wanted).tolist()
    assert sorted(np.hstack(parts).T.tolist()) == expected and len(expected) > len(rows.items)
