"""Blocks that the GPU finishes, against the same blocks finished by the host."""

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.backends.cuda.blocks import Finishing, Sums
from gapkernel.backends.cuda.devices import named_devices
from gapkernel.core.tile import STOP, Band, Tile
from gapkernel.numerics.wide import Wide
from gapkernel.tiles import sinks
from gapkernel.tiles.sinks import DeviceSink
from tests.contract import TOLERANCE
from tests.engines.cuda.cases import assert_same_as_cpu, engine_and_tile, strings
from tests.seams import opened

KERNEL = gk.Subsequence(3).with_options(device="cuda", engine="dp")
ITEMS = strings(np.arange(40) * 7 % 23)  # their order by size is not their order in the list, and some are empty
SIDES = {"symmetric": (ITEMS, None), "wide": (ITEMS[:5], ITEMS), "tall": (ITEMS, ITEMS[:5])}


@pytest.fixture(autouse=True)
def small_tiles(seams):
    seams.small_gpu_tiles(may_widen=False)


def by_the_host(job):
    with opened() as seams:
        seams.set(_from_gpu=lambda engine, sink, tile: engine.block(tile))
        return job()


@pytest.mark.parametrize("engine", ["dp", "features"])
@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("sides", SIDES)
def test_the_gpu_alone_gives_the_bits_that_the_host_gives(gpu, sides, dtype, engine):
    for kernel in (KERNEL.with_options(dtype=dtype, engine=engine).replace(normalize=n) for n in (True, False)):
        expected = by_the_host(lambda k=kernel: assert_same_as_cpu(k, *SIDES[sides], **k._options))
        with opened() as seams:
            seams.forbid("finish")
            assert (kernel.gram(*SIDES[sides]) == expected).all()
            assert (kernel.gram(*SIDES[sides], out=gpu.empty(expected.shape, dtype)).get() == expected).all()


def test_other_sinks_get_finished_blocks_in_the_tiles_order(gpu, seams):
    items = ["abc" + item for item in ITEMS]
    expected = by_the_host(lambda: KERNEL.nearest(items, k=3, dtype="float32"))
    seams.forbid("finish")
    assert np.array_equal(KERNEL.nearest(items, k=3, dtype="float32"), expected)


def finished(gpu, values, **request):
    """What the GPU makes of one row of sums."""
    (device,) = named_devices("cuda:0")
    tile = Tile(Band(np.arange(1)), Band(np.arange(len(values))), Wide.ones(1), Wide.ones(len(values)))
    return device.run(lambda: Finishing(**request).read(device, Sums(gpu.asarray(np.array([values])), tile)))


def test_casting_keeps_denormals_and_rounds_ties_as_numpy_does(gpu):
    values = np.outer([1, -1], [0, 2**-150, 3 * 2**-150, 1e-40, 2**-126 - 2**-151, 1 + 2**-24, 3e38]).ravel()
    with np.errstate(under="ignore"):
        assert (finished(gpu, values, dtype="float32")[0].values == values.astype("float32")).all()


def test_values_are_clipped_to_the_ceiling(gpu):
    assert finished(gpu, [1 + 1e-15, -1 - 1e-15, 0.5], ceiling=1.0)[0].values.tolist() == [[1, -1, 0.5]]


@pytest.mark.parametrize(("value", "dtype"), [(-4e38, "float32"), (np.inf, "float64"), (np.nan, "float32")])
def test_a_value_that_does_not_fit_sends_the_block_to_the_host_unfinished(gpu, value, dtype):
    assert np.array_equal(finished(gpu, [2.0, value], dtype=dtype, ceiling=1.0), [[2, value]], equal_nan=True)


def test_each_entry_reaches_the_host_once_in_its_dtype_through_pinned_memory(cupy):
    K = KERNEL.gram(ITEMS, dtype="float32")
    assert sum(copy.nbytes for copy in cupy.downloads if copy.pinned) == K.nbytes
    assert {copy.nbytes for copy in cupy.downloads if not copy.pinned} == {4}  # the flags for an overflow


def test_no_value_leaves_the_gpu_on_its_way_to_out(cupy):
    KERNEL.gram(ITEMS, out=cupy.empty((40, 40), "float32"))
    assert [copy.nbytes for copy in cupy.downloads] == [4] * 6  # a flag for each tile


def test_out_may_be_a_view(gpu):
    whole = gpu.zeros((80, 41), "float64")
    KERNEL.gram(ITEMS, out=whole[::-2, 1:].T)
    expected = np.zeros((80, 41))
    expected[::-2, 1:] = KERNEL.gram(ITEMS)
    assert (whole.get() == expected).all()


def test_an_overflowed_pair_is_computed_again_on_its_way_to_out(gpu):
    kernel, items = KERNEL.replace(length="all", decay=1.0), ["a" * 150, "ab", "a" * 140 + "b"]
    expected = assert_same_as_cpu(kernel, items, dtype="float32")
    assert (expected.diagonal() == 1).all()
    assert (kernel.gram(items, out=gpu.empty((3, 3), "float32")).get() == expected).all()


def test_out_may_be_on_another_gpu(emulate):
    cupy = emulate(devices=2)
    out = KERNEL.gram(ITEMS, out=cupy.empty((40, 40), "float64"), device="cuda:1")
    assert {launch.device for launch in cupy.launches} == {1} and (out.get() == KERNEL.gram(ITEMS)).all()


def test_a_stopped_tile_writes_nothing_to_out(cupy):
    engine, tile = engine_and_tile(KERNEL, ITEMS[:16])
    out, cupy.on_launch = cupy.zeros((16, 16), "float64"), lambda launch: tile.control.put(STOP, 1)
    sinks.digested(engine, DeviceSink(out), tile, tile.control)
    assert tile.control[STOP] and not out.get().any()
