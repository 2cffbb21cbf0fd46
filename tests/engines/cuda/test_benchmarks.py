import sys
import time
from types import SimpleNamespace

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


def test_the_one_command_first_names_what_is_missing_or_too_old(monkeypatch, tmp_path):
    def install(folder, name, version):
        (info := folder / f"{name}-{version}.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")

    for name, version in {"filelock": "99", "tqdm": "99", "threadpoolctl": "3.7.0", "cupy-cuda12x": "13.6"}.items():
        install(tmp_path, name, version)
    monkeypatch.setattr(on_gpu, "sys", SimpleNamespace(path=[str(tmp_path)], exit=sys.exit))
    monkeypatch.setattr(on_gpu, "CARRIED", tmp_path / "carried")
    with pytest.raises(
        SystemExit, match=r"lacks hypothesis, psutil, threadpoolctl 3.8 or later \(it has 3.7.0.*--fetch"
    ):
        on_gpu.main(3)
    for name in ("hypothesis", "psutil", "threadpoolctl"):
        install(tmp_path / "carried" / on_gpu.PYTHON, name, "99")
    with pytest.raises(SystemExit, match=r"lacks numba, numpy, scipy, cupy 14 or later \(it has 13.6\)\. Install"):
        on_gpu.main(3)


def test_the_one_command_prints_a_failure_at_once_and_does_not_shrink_it(tmp_path):
    (tmp_path / "test_two.py").write_text(
        "import os, hypothesis\n"
        "def test_first(): assert hypothesis.Phase.shrink in hypothesis.settings().phases, 'no shrinking'\n"
        "def test_stopped(): os._exit(1)\n"
    )
    done = on_gpu.run([*on_gpu.PYTEST, *on_gpu.AT_ONCE, str(tmp_path)], time.monotonic() + 120, show=False)
    assert b"AssertionError: no shrinking" in done.stdout and b"1 failed" not in done.stdout


def test_the_one_command_fails_without_a_gpu(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(SystemExit, match="No GPU is usable"):
        on_gpu.main(3)


def test_the_one_command_stops_a_step_that_runs_late():
    assert on_gpu.run(["-c", "import time; time.sleep(600)"], time.monotonic() + 0.1, show=False).returncode
