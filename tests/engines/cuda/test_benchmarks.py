import time

import numpy as np
import pytest

import gapkernel as gk
from benchmarks import cuda_host, on_gpu
from benchmarks.suites import cuda as suite
from tests.contract import TOLERANCE
from tests.engines.cuda.cases import strings


def test_the_benchmark_runs_and_its_baseline_computes_the_kernel(gpu):
    items = strings([suite.SIZE] * 3)
    expected = gk.Subsequence(suite.LENGTH, decay=suite.DECAY, normalize=False).gram(items, device="cpu", engine="dp")
    assert np.allclose(suite.plain_loop(items, "float64", "cuda:0"), np.tril(expected), rtol=1e-12, atol=0)
    rows = list(suite.rates(3))
    assert [row["dtype"] for row in rows] == ["float32", "float64"]
    assert all(row["largest difference from the CPU"] <= TOLERANCE[row["dtype"]] for row in rows)


def test_the_hosts_time_is_measured_in_the_tree_that_was_named(tmp_path):
    assert min(cuda_host.seconds_in(cuda_host.HERE, 40, 5, 9)) > 0
    with pytest.raises(FileNotFoundError, match="not a checkout"):
        cuda_host.seconds_in(tmp_path, 40, 5, 9)


def test_the_one_command_names_what_is_missing_and_how_to_bring_it(monkeypatch):
    monkeypatch.setattr(on_gpu.sys, "path", [])
    monkeypatch.setattr(on_gpu, "find_spec", lambda name: name not in ("psutil", "hypothesis", "numba"))
    with pytest.raises(SystemExit, match=r"lacks hypothesis, psutil\. .*--fetch"):
        on_gpu.main(3)


def test_the_one_command_fails_without_a_gpu(monkeypatch):
    monkeypatch.setattr(on_gpu.sys, "path", on_gpu.sys.path.copy())
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match="No GPU is usable"):
        on_gpu.main(3)


def test_the_one_command_stops_a_step_that_runs_late():
    assert on_gpu.run(["-c", "import time; time.sleep(600)"], time.monotonic() + 0.1, show=False).returncode
