import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.core.options import Options
from gapkernel.tiles.cutting import LONGEST_STRETCH, cut, share_of
from tests.tiles.examples import words


def bound_to(X, Y=None, **options):
    kernel = gk.Subsequence(3)
    return kernel._engine(*kernel._sides(X, Y), Options(engine="dp", device="cpu", **options))


sides = st.builds(
    lambda count, longest: ["a" * size for size in np.random.default_rng(0).integers(0, longest, count)],
    st.integers(1, 700),
    st.sampled_from([1, 10, 300]),
)


@given(sides, st.none() | sides, st.sampled_from([None, 400_000]), st.sampled_from([None, 32]))
def test_tiles_cover_each_entry_once_and_their_work_adds_up(X, Y, max_memory, widest):
    engine = bound_to(X, Y, max_memory=max_memory)
    layout, covered, total = cut(engine, widest, widest), np.zeros((len(X), len(Y or X)), int), 0
    for tile in layout.tiles():
        rows, columns = tile.rows.indices, tile.columns.indices
        covered[np.ix_(rows, columns)] += 1
        if Y is None and not tile.diagonal:
            covered[np.ix_(columns, rows)] += 1
        assert (np.diff(engine.rows.sizes[rows]) >= 0).all() and (np.diff(engine.columns.sizes[columns]) >= 0).all()
        assert widest is None or (np.ptp(rows // widest), np.ptp(columns // widest)) == (0, 0)
        total += share_of(engine, tile)
    assert (covered == 1).all() and total == pytest.approx(1)
    assert max_memory is None or layout.tile_bytes <= max_memory


def test_the_cuts_ignore_the_threads():
    X = words(300, sizes=(50, 200))
    keys = [[(t.rows.key, t.columns.key) for t in cut(bound_to(X, n_jobs=n)).tiles()] for n in (1, 64)]
    assert keys[0] == keys[1] and len(keys[0]) > 8


def test_one_query_gets_few_wide_tiles():
    assert len(list(cut(bound_to(["abc"], ["abcd"] * 100_000)).tiles())) <= 4


def test_long_items_get_panels_that_are_soon_done():
    engine = bound_to(["a" * 4000] * 1000)
    side = cut(engine).panel[0]
    assert LONGEST_STRETCH / 4 < side**2 * engine.seconds / engine.pairs <= LONGEST_STRETCH


def test_a_bound_gets_the_bands_it_asks_for():
    engine = bound_to(["a" * 4000] * 4096)
    engine.hints = engine.hints.but(least_items=1024, most_items=2048)
    assert set(map(len, cut(engine).rows)) <= {1024, 2048}
