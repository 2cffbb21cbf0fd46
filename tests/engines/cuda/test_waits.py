"""Each wait for the GPU has a case that needs it, and each case is shown to fail once its wait is taken away."""

import pytest

import gapkernel as gk
from gapkernel.backends.cuda import devices
from gapkernel.backends.cuda.devices import named_devices
from tests.engines.cuda.cases import engine_and_tile, strings
from tests.engines.cuda.emulator import Device
from tests.seams import stop

KERNEL, ITEMS = gk.Subsequence(3), strings(range(5, 45))


def a_stop_is_heard_between_launches(cupy, seams):
    seams.set(LAUNCH_WORK=2**14)
    engine, tile = engine_and_tile(KERNEL, ITEMS)
    cupy.on_launch = lambda launch: (cupy.launches.append(launch), stop(tile))
    engine.block(tile)
    return len(cupy.launches) == 1


def another_stream_reads_features_as_soon_as_they_are_cached(cupy, seams):
    engine, tile = engine_and_tile(KERNEL, ITEMS, "features")
    gemm, blocks = cupy.cublas.gemm, []

    def overtaken(*arguments, **keywords):
        cupy.cublas.gemm = gemm
        blocks.append(engine.block(tile))
        gemm(*arguments, **keywords)

    cupy.cublas.gemm = overtaken
    return (engine.block(tile) == blocks[0]).all()


def the_cache_is_dropped_while_another_stream_reads_it(cupy, seams):
    engine, tile = engine_and_tile(KERNEL, ITEMS, "features")
    expected, gemm = engine.block(tile), cupy.cublas.gemm
    named_devices("cuda")[0].threads = devices.Pool(1, "new")  # a new thread has a new stream
    cupy.cublas.gemm = lambda *arguments, **keywords: (gemm(*arguments, **keywords), engine.caches.clear())
    return (engine.block(tile) == expected).all()


def the_caller_reads_what_the_host_copied_to_out(cupy, seams):
    out = KERNEL.gram(ITEMS, out=cupy.empty((40, 40), "float64"), device="cpu")
    return (out.get() == KERNEL.gram(ITEMS, device="cpu")).all()


WAITS = {
    "_sums": a_stop_is_heard_between_launches,
    "_build": another_stream_reads_features_as_soon_as_they_are_cached,
    "_multiply": the_cache_is_dropped_while_another_stream_reads_it,
    "_upload": the_caller_reads_what_the_host_copied_to_out,
}


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize("function", WAITS)
def test_a_case_holds_with_its_wait_and_not_without(cupy, seams, function, waits):
    cupy.forgets_to_wait = None if waits else function
    assert WAITS[function](cupy, seams) == waits


@pytest.mark.parametrize("waits", [True, False])
def test_what_the_caller_had_queued_on_out_runs_first(cupy, monkeypatch, waits):
    if not waits:
        monkeypatch.setattr(Device, "synchronize", lambda self: None)
    out = KERNEL.gram(ITEMS, out=cupy.zeros((40, 40), "float64"), device="cuda", engine="dp")
    assert out.get().any() == waits
