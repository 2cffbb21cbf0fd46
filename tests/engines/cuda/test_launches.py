import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.engines.subsequence.cuda import launches
from tests.engines.cuda.cases import FORMS, assert_same_as_cpu, strings
from tests.engines.cuda.compiling import in_isolation

sizes = st.integers(1, 300)


@given(st.lists(st.tuples(sizes, sizes), min_size=1, max_size=40), st.integers(1, 6), st.integers(1, 100_000))
def test_launches_cover_each_column_once_and_stay_short(units, blocks, cells):
    widths, heights = np.array(sorted(units, key=lambda unit: -unit[0] * unit[1])).T
    reached = np.zeros_like(widths)
    for start, stop, first, last, _ in launches.schedule(widths, heights, blocks, cells, 8):
        own = widths[start:stop]
        assert first % 8 == 0 and (reached[start:stop] == np.minimum(own, first)).all()
        reached[start:stop] = np.minimum(own, last)
        work = (reached[start:stop] - np.minimum(own, first)) * heights[start:stop]
        assert np.bincount(np.arange(len(own)) % blocks, work).max() <= max(cells, 8 * heights.max())
        assert stop - start <= blocks or (first == 0 and last >= own.max())  # a carry that is kept has one owner
    assert (reached == widths).all()


@given(st.lists(st.integers(0, 5), min_size=1, max_size=100), st.booleans(), st.integers(1, 40))
def test_a_plan_has_each_unit_with_any_work_once_by_descending_work(sizes, triangle, room):
    widths = np.sort(sizes).astype(np.int32)
    heights = tuple(int(widths[start : start + 32].max()) for start in range(0, len(widths), 32))
    carry_sizes = tuple(height + 1 for height in heights)
    batches = launches.plan(launches.Geometry(widths.tobytes(), heights, carry_sizes, triangle, 8, 60, 4, room))
    work = {(q, p): w * h for q, w in enumerate(widths) for p, h in enumerate(heights) if q >= 32 * p * triangle}
    assert sorted(tuple(unit) for batch in batches for unit in batch.units) == [unit for unit in work if work[unit]]
    for batch in batches:
        assert (np.diff([work[tuple(unit)] for unit in batch.units]) <= 0).all()
        assert batch.carry_size == max(carry_sizes[pack] for pack in batch.units[:, 1])
        assert batch.blocks == 1 or batch.blocks * batch.carry_size <= room
    assert sum(launch.share for batch in batches for launch in batch.launches) == pytest.approx(bool(batches) * 1.0)


def test_tiles_of_one_shape_share_a_plan_and_each_band_is_uploaded_once(cupy, seams):
    seams.small_gpu_tiles()
    launches.plan.cache_clear()
    assert_same_as_cpu(gk.Subsequence(5), strings([9] * 64))
    assert launches.plan.cache_info()[:2] == (8, 2)  # ten tiles, and one plan each for those on and off the diagonal
    assert [len({id(launch.args[side]) for launch in cupy.launches}) for side in ("queries", "packs")] == [4, 4]


def test_one_long_target_does_not_take_the_blocks_from_the_rest(emulate):
    cupy = emulate(memory=2**24)
    assert_same_as_cpu(gk.Subsequence(5), strings([30] * 128), strings([30] * 32 + [1500], seed=1) + ["ab"] * 96)
    assert {launch.grid for launch in cupy.launches} == {(8,), (1,)}


@pytest.mark.parametrize("form", ["one length", "levels in memory"])
def test_threads_share_no_memory_that_they_write(cupy, seams, form):
    seams.set(LAUNCH_WORK=2**14)
    cupy.run = in_isolation
    assert_same_as_cpu(FORMS[form], strings([27, 45, 50]), strings([9, 27] * 17, seed=1))
    assert max(launch.grid for launch in cupy.launches) > (1,)


def test_a_race_would_be_noticed(emulate):
    cupy = emulate(edit=lambda code: code.replace("blockIdx.x * carry_size", "0"))  # in turn, this passes the self-test
    cupy.run = in_isolation
    with pytest.raises(AssertionError, match="two threads"):
        FORMS["one length"].gram(strings([50] * 3), device="cuda", engine="dp")
