import gc
import math
import pickle

import numpy as np
import pytest
from hypothesis import strategies as st

import gapkernel as gk
from tests.contract import TOLERANCE, Contract
from tests.engines.cuda.cases import KERNELS, MATRIX, assert_same_as_cpu, engine_and_tile, strings
from tests.engines.cuda.compiling import in_isolation
from tests.seams import current, progress, stop

KERNEL = gk.Subsequence(3).with_options(engine="features", device="cuda")
DNA = ["ACGT" + text for text in strings(range(40), "ACGT")]
RARE = strings(np.arange(90) % 15, "aaaabbbccd" * 5 + "xyz") + strings([9] * 3, "abéè")


@pytest.mark.usefixtures("gpu")
class TestContract(Contract):
    kernels = KERNELS
    items = st.text("ab", max_size=8) | st.text("abc\0😀", max_size=4) | st.lists(st.sampled_from([7, "a"]), max_size=6)
    options = {"engine": "features", "device": "cuda"}  # noqa: RUF012


def built(cupy):
    """How many items each launch had."""
    assert {launch.name for launch in cupy.launches} == {"features"}
    return [int(launch.args["item_count"]) for launch in cupy.launches]


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    "kernel",
    [KERNEL, gk.Subsequence((1, 3), decay=0.9), gk.Subsequence({2: 1e-300, 4: 1e300}, decay=1e-30)],
    ids=range(3),
)
def test_many_tiles_panels_and_rare_symbols_agree_with_the_cpu(gpu, kernel, dtype):
    for X, Y in (RARE, None), (strings(range(12), "abqx", seed=1), RARE):
        assert_same_as_cpu(kernel, X, Y, dtype=dtype, engine="features", max_memory="1MB")


def test_counts_stay_whole(gpu):
    kernel = KERNEL.replace(decay=1, normalize=False)
    assert kernel.pair("a" * 300, "ab" * 50) == math.comb(300, 3) * math.comb(50, 3)


def test_float32_products_do_not_drift(gpu):
    """After one large term, each of the rest is too small to change a float32 sum."""
    kernel, item = gk.Subsequence(1), [0] * 4200 + list(range(1, current("WIDEST")))
    assert_same_as_cpu(kernel, [item], [item[::-1]], dtype="float32", engine="features")


def test_values_too_large_for_float32_are_multiplied_in_float64(gpu):
    assert_same_as_cpu(gk.Subsequence(13, decay=1), ["a" * 900, "a" * 700], dtype="float32", engine="features")


def test_items_whose_sums_could_drift_go_to_the_cpu(cupy, seams):
    seams.set(LONGEST_ITEM=100)
    assert_same_as_cpu(KERNEL, ["AC" * 51], DNA[:2], engine="features")
    assert not cupy.launches


def test_features_are_built_once_if_they_fit(cupy, seams):
    seams.small_gpu_tiles()
    KERNEL.gram(DNA)
    assert sorted(built(cupy)) == [8, 16, 16]


def test_a_long_side_is_taken_in_parts(cupy, seams):
    seams.small_gpu_tiles()
    assert_same_as_cpu(KERNEL, DNA[:2], DNA, engine="features")
    assert max(built(cupy)) <= 16 and sum(built(cupy)) == 42


def test_the_device_keeps_within_max_memory_and_is_left_empty(cupy):
    cupy.on_launch, cupy.free = lambda launch: None, 10**6
    gc.disable()
    try:
        assert_same_as_cpu(gk.Subsequence(6), DNA * 2, engine="features", max_memory=cupy.free)  # 2.6 MB of features
    finally:
        gc.enable()
    assert not cupy.refusals and cupy.free == 10**6


@pytest.mark.parametrize(("free", "same_tiles"), [(120_000, True), (30_000, False)])
def test_a_full_device_gives_up_its_cache_and_then_shrinks_the_tile(cupy, seams, free, same_tiles):
    seams.set(WIDEST=64)
    counts = set()
    cupy.on_launch, cupy.free = lambda launch: counts.add(int(launch.args["item_count"])), free
    assert_same_as_cpu(gk.Subsequence(5), DNA, engine="features")
    assert cupy.refusals and (counts == {len(DNA)}) == same_tiles


def test_threads_share_no_memory_that_they_write(cupy):
    cupy.run = in_isolation
    assert_same_as_cpu(gk.Subsequence((2, 3)), DNA[:12], engine="features")


def test_a_block_stops_between_panels_and_pickles_without_the_device(cupy, seams):
    seams.set(WIDEST=16)
    engine, tile = engine_and_tile(KERNEL, DNA, "features")
    expected = engine.block(tile)
    assert progress(tile) == 1
    cupy.launches.clear()
    copy = pickle.loads(pickle.dumps(engine))
    cupy.on_launch = lambda launch: (cupy.launches.append(launch), stop(tile))
    copy.block(tile)
    assert len(cupy.launches) == 1
    stop(tile, asked=False)
    cupy.on_launch = cupy.launches.append
    assert (copy.block(tile) == expected).all()


def test_what_has_no_dense_features_is_refused(cupy):
    with pytest.raises(MemoryError, match=r"dense.*engine='dp' or device='cpu'"):
        KERNEL.replace(length=20).gram(["abc" * 7])
    with pytest.raises(ValueError, match="soft matches have no"):
        KERNEL.replace(similarity=MATRIX).gram(RARE)
