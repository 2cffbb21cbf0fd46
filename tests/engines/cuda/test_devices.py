import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from string import ascii_lowercase

import pytest

import gapkernel as gk
from gapkernel.backends.cuda.devices import STREAMS, CudaError, named_devices
from tests.engines.cuda.cases import assert_same_as_cpu, strings
from tests.engines.cuda.emulator import Emulator, Kernel
from tests.engines.cuda.errors import CUBLASError, CUDARuntimeError, driver_error, nvrtc_error
from tests.seams import current
from tests.tiles.examples import survives_ctrl_c_anywhere

KERNEL = gk.Subsequence(5).with_options(engine="dp")
SMALL, LARGE = strings([12] * 6), strings([200]) * 4000
H100 = {"processors": 132, "memory": 80 * 2**30}


def without(**functions):
    cupy = Emulator()
    vars(cupy.cuda.runtime).update(functions)
    return cupy


def failing(status, error=CUDARuntimeError):
    def call(*arguments, **keywords):
        raise error(status)

    return call


@pytest.fixture
def eager(seams):
    """Makes "auto" want a GPU for any job."""
    seams.replace("GPU_COSTS.start", -1e9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("module", "message"),
    [
        (None, r'CuPy, which is not installed; run pip install "\.\[cuda13\]"'),
        (without(driverGetVersion=lambda: 0), "an NVIDIA driver, and none is installed"),
        (without(getDeviceCount=failing(35)), "update the driver"),
        (without(getDeviceCount=failing(100)), "an NVIDIA GPU, and the driver sees none"),
    ],
)
def test_auto_is_quiet_and_cuda_says_what_is_missing(install, module, message):
    install(module)
    assert gk.devices() == ["cpu"]
    assert KERNEL.plan(LARGE).device == "cpu"
    with pytest.raises(RuntimeError, match=message):
        KERNEL.gram(SMALL, device="cuda")


def test_a_small_job_does_not_import_cupy():
    script = "import sys, gapkernel as gk; gk.Subsequence().plan(['abcd'] * 100); sys.exit('cupy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_auto_takes_a_gpu_when_the_job_repays_it(emulate):
    emulate(**H100)
    assert [KERNEL.plan(items).device for items in (SMALL, LARGE)] == ["cpu", "cuda"]
    assert KERNEL.plan(["abcd" * 25_000] * 3).device == "cpu"  # too few pairs
    assert KERNEL.plan(LARGE, device="cpu").device == "cpu"
    emulate(processors=20, slowdown=64)
    assert [KERNEL.plan(LARGE, dtype=dtype).device for dtype in ("float32", "float64")] == ["cuda", "cpu"]


def test_auto_takes_the_quicker_engine_of_a_gpu(emulate):
    emulate(**H100)
    dna, text = (strings([200] * 50, alphabet) * 400 for alphabet in ("ACGT", ascii_lowercase))
    plans = [gk.Subsequence(6).plan(items, device=device) for items in (dna, text) for device in ("auto", "cuda")]
    assert [(plan.device, plan.engine) for plan in plans] == [("cuda", "features")] * 2 + [("cuda", "dp")] * 2


def test_without_cublas_auto_takes_the_other_engine(emulate):
    del emulate(self_tested=False, **H100).cublas
    dna = strings([200] * 50, "ACGT") * 400
    with pytest.warns(RuntimeWarning, match="cuda:0 cannot run the features engine .ImportError"):
        plan = gk.Subsequence(7).plan(dna)
    assert (plan.device, plan.engine) == ("cuda", "dp")
    with pytest.raises(RuntimeError, match="cannot run the features engine"):
        KERNEL.gram(SMALL, device="cuda", engine="features")


@pytest.mark.parametrize("parameter", [{"max_gaps": 1}, {"match_weights": {"a": 2}}, {"gap_weights": {"a": 0.5}}])
def test_what_no_gpu_engine_reads_is_refused_under_cuda_and_stays_on_the_cpu_under_auto(cupy, eager, parameter):
    kernel = gk.Subsequence(3, **parameter)
    with pytest.raises(ValueError, match="no CUDA engine"):
        kernel.gram(SMALL, device="cuda")
    assert kernel.plan(SMALL).device == "cpu" and gk.Subsequence(3).plan(SMALL).device == "cuda"


def test_a_device_is_chosen_by_name(emulate):
    cupy = emulate(devices=2)
    assert gk.devices() == ["cpu", "cuda:0", "cuda:1"]
    assert_same_as_cpu(KERNEL, SMALL, device="cuda:1")
    assert {launch.device for launch in cupy.launches} == {1}
    with pytest.raises(RuntimeError, match="there is no cuda:2; this machine has cuda:0, cuda:1"):
        KERNEL.gram(SMALL, device="cuda:2")


def test_tiles_run_at_once_on_every_device_and_on_streams_of_their_own(emulate, seams):
    cupy, items = emulate(devices=2), strings([12] * 40)
    expected = KERNEL.gram(items, items[:32], device="cuda:0")
    seams.small_gpu_tiles()
    seams.replace("CudaDP.seconds", 0.01)
    together, met = threading.Barrier(4, timeout=20), []

    def meet(launch):
        if len(met) < 4:
            met.append(launch)
            together.wait()

    cupy.on_launch = meet
    assert (KERNEL.gram(items, items[:32], device="cuda", n_jobs=4) == expected).all()
    assert sorted(launch.device for launch in met) == [0, 0, 1, 1] and len({launch.stream for launch in met}) == 4


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda code: code.replace("Q[i] *= rescale", "Q[i] *= g"), "cuda:0 disagrees with the CPU"),
        (lambda code: f"#error broken\n{code}", "does not compile for cuda:0"),
    ],
)
def test_a_device_that_fails_its_self_test_is_not_used(emulate, eager, edit, message):
    emulate(self_tested=False, edit=edit)
    assert gk.devices() == ["cpu"]
    with pytest.warns(RuntimeWarning, match=message):
        assert (KERNEL.gram(SMALL) == KERNEL.gram(SMALL, device="cpu")).all()
    with pytest.raises(RuntimeError, match=message):
        KERNEL.gram(SMALL, device="cuda")


def test_a_later_compile_failure_warns_under_auto_and_raises_under_cuda(emulate, eager):
    emulate(edit=lambda code: f"#if LEVELS == 5\n#error broken\n#endif\n{code}")
    with pytest.warns(RuntimeWarning, match="does not compile"):
        assert_same_as_cpu(KERNEL, SMALL, device="auto")
    with pytest.raises(RuntimeError, match="does not compile"):
        KERNEL.gram(SMALL, device="cuda")


def test_auto_leaves_a_device_that_fills_up(cupy, eager):
    cupy.free = 0
    with pytest.warns(RuntimeWarning, match="too little free memory"):
        assert_same_as_cpu(KERNEL, SMALL, device="auto")


def test_a_device_too_full_for_a_context_is_tried_again(emulate):
    cupy = emulate(self_tested=False, free=0)
    assert gk.devices() == ["cpu"] and not cupy.contexts
    with pytest.raises(CudaError, match="cuda:0 has no free memory"):
        KERNEL.gram(SMALL, device="cuda")
    cupy.free = 2**30
    assert gk.devices() == ["cpu", "cuda:0"]


def test_a_device_that_was_busy_is_tried_again(emulate, monkeypatch):
    cupy = emulate(self_tested=False)
    with monkeypatch.context() as patch:
        patch.setattr(cupy, "open_context", failing(46))  # cudaErrorDevicesUnavailable
        assert gk.devices() == ["cpu"]
    assert gk.devices() == ["cpu", "cuda:0"]


@pytest.mark.parametrize(
    ("step", "error", "status", "raised"),
    [
        ("pinning", CUDARuntimeError, 2, MemoryError),
        ("pinning", CUDARuntimeError, 700, CudaError),
        ("launching", driver_error, 2, MemoryError),
        ("launching", driver_error, 719, CudaError),
        ("multiplying", CUBLASError, 3, MemoryError),
        ("multiplying", CUBLASError, 13, CudaError),
        ("compiling", nvrtc_error, 11, CudaError),
    ],
)
def test_an_error_of_cupy_warns_under_auto_and_raises_under_cuda(cupy, eager, monkeypatch, step, error, status, raised):
    owner, name = {
        "pinning": (cupy.cuda, "alloc_pinned_memory"),
        "launching": (Kernel, "__call__"),
        "multiplying": (cupy.cublas, "gemm"),
        "compiling": (Kernel, "compile"),
    }[step]
    monkeypatch.setattr(owner, name, failing(status, error))
    with pytest.warns(RuntimeWarning, match="cuda:0 .*; using the CPU"):
        assert_same_as_cpu(KERNEL, SMALL, device="auto", engine="features")
    with pytest.raises(raised, match="cuda:0"):
        KERNEL.gram(SMALL, device="cuda", engine="features")


def test_a_fault_of_our_own_is_not_taken_for_the_devices(cupy, eager, monkeypatch):
    monkeypatch.setattr(Kernel, "__call__", failing("a bug", RuntimeError))
    with pytest.raises(RuntimeError, match=r"^a bug$"):
        KERNEL.gram(SMALL, device="auto")


def test_a_job_opens_no_context_on_another_device(emulate):
    cupy = emulate(self_tested=False, devices=2)
    cupy.cuda.Device(1).use()  # as a caller who avoids GPU 0 does
    out = cupy.empty((6, 6), "float64")
    with ThreadPoolExecutor(1) as new_thread:
        for device in "cuda:1", "cpu":
            new_thread.submit(KERNEL.gram, SMALL, out=out, device=device).result()
    assert cupy.launches and cupy.contexts == {1}


def test_cublas_handles_last_from_call_to_call(cupy):
    for _ in range(2 * STREAMS):
        with ThreadPoolExecutor(1) as new_thread:
            new_thread.submit(KERNEL.gram, SMALL, device="cuda", engine="features").result()
    assert 0 < cupy.cublas_handles <= STREAMS


def test_a_device_too_old_for_the_compiler_is_told_which_extra_it_needs(emulate):
    emulate(self_tested=False, major=7)
    with pytest.raises(CudaError, match=r"compute capability 7\.0.*cuda12"):
        KERNEL.gram(SMALL, device="cuda")


def test_auto_allows_for_compiling(emulate):
    emulate(**H100)
    items = LARGE[:1000]
    assert 1 < KERNEL.plan(items, device="cpu", n_jobs=current("GPU_COSTS.cpu_threads")).seconds < 3
    assert KERNEL.plan(items).device == "cpu"


def test_ctrl_c_at_any_place_leaves_the_gpus_threads_working(install):
    install(Emulator())
    assert survives_ctrl_c_anywhere(lambda: named_devices("cuda")[0].run(lambda: time.sleep(0.002)), within="run")
