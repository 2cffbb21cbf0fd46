import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.engines.subsequence.cuda.dp import CudaProgram, CudaVariant, Limits, plan
from tests.engines.cuda.cases import FORMS, assert_same_as_cpu, strings
from tests.engines.cuda.compiling import in_isolation

sizes = st.lists(st.integers(0, 5) | st.integers(0, 300), min_size=1, max_size=100)
limits = st.builds(Limits, cells=st.integers(1, 100_000), blocks=st.integers(1, 6), room=st.integers(1, 40_000))


@given(sizes, st.booleans(), limits)
def test_launches_cover_each_column_of_each_unit_once_and_keep_their_limits(sizes, triangle, limits):
    chosen, widths = CudaProgram(CudaVariant("float32", 0), 2, np.zeros(0), 0), np.sort(sizes).astype(np.int32)
    heights = np.maximum.reduceat(widths, np.arange(0, len(widths), 32)).astype(np.int64)
    reached, least_work, strip = np.zeros((len(widths), len(heights)), int), {}, chosen.variant.strip
    for units, first, last, blocks, carry_size in plan(chosen, widths, heights, triangle, limits):
        queries, packs = units.T
        assert units.dtype == np.int32 and len(set(zip(queries, packs, strict=True))) == len(units)
        before, after = np.minimum(widths[queries], first), np.minimum(widths[queries], last)
        assert first % strip == 0 and (reached[queries, packs] == before).all()
        reached[queries, packs] = after
        by_block = np.bincount(np.arange(len(units)) % blocks, (after - before) * heights[packs])
        assert by_block.max() <= max(limits.cells, strip * heights.max())
        assert len(units) == blocks or (first == 0 and last >= widths[queries].max())  # a kept carry has one owner
        assert carry_size >= chosen.carry_sizes(heights[packs]).max() and blocks <= min(limits.blocks, len(units))
        assert blocks == 1 or blocks * carry_size <= limits.room
        if first == 0:  # units that run together come by descending work, and all have some
            work = widths[queries] * heights[packs]
            assert (np.diff(work, prepend=least_work.get(carry_size, np.inf)) <= 0).all() and work[-1] > 0
            least_work[carry_size] = work[-1]
    meets = np.arange(len(widths))[:, None] >= 32 * np.arange(len(heights)) * triangle
    assert (reached == widths[:, None] * meets * (heights > 0)).all()


def test_many_tiles_agree_with_the_cpu(cupy, seams):
    seams.small_gpu_tiles()
    assert_same_as_cpu(gk.Subsequence(5), strings([9] * 64))
    assert len(cupy.launches) == 10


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
