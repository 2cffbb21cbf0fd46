"""A job sees its own share of the machine. The control groups here are folders that imitate the system's."""

import os
from types import SimpleNamespace

import psutil
import pytest

import gapkernel as gk
from gapkernel.core import memory
from gapkernel.core.options import Options

MB = 10**6
V2_STAT = f"anon {20 * MB}\nactive_file {30 * MB}\ninactive_file {10 * MB}\n"
V1_STAT = f"inactive_file 0\ntotal_active_file {30 * MB}\ntotal_inactive_file {10 * MB}\n"


def version_2(folder, limit):
    return {f"{folder}/memory.max": limit, f"{folder}/memory.current": 60 * MB, f"{folder}/memory.stat": V2_STAT}


def version_1(folder, limit):
    files = {"limit_in_bytes": limit, "usage_in_bytes": 60 * MB, "stat": V1_STAT}
    return {f"memory/{folder}/memory.{name}": value for name, value in files.items()}


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Makes this a machine with 64 CPUs and 1 GB, whose job is in the given groups."""

    def make(own, files):
        for name, text in {"own": own, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}".strip() + "\n")

    for name in [name for name in os.environ if name.startswith("SLURM_") or name.endswith("_NUM_THREADS")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "ALL_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=1000 * MB, available=1000 * MB))
    monkeypatch.setattr(psutil, "swap_memory", lambda: SimpleNamespace(free=5 * MB))
    memory._cpu_quota.cache_clear()
    yield make
    memory._cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("own", "files"),
    [
        ("0::/slurm/job/step", version_2("slurm/job/step", "max") | version_2("slurm/job", 100 * MB)),
        ("0::/slurm/job", version_2("slurm/job", 900 * MB) | version_2("slurm", 100 * MB)),
        ("0::/", version_2(".", 100 * MB)),
        ("3:cpu:/\n4:memory:/job/step\n0::/", version_1("job/step", 2**63 - 4096) | version_1("job", 100 * MB)),
        ("4:memory:/docker/3f9a", version_1(".", 100 * MB)),  # the container sees its own group as the root
    ],
)
def test_the_memory_is_what_the_tightest_group_has_left(own, files, groups):
    groups(own, files)
    with pytest.raises(MemoryError, match="200 MB, and 80 MB of memory is available"):
        gk.Subsequence().gram(["a"] * 5000)


@pytest.mark.parametrize(
    ("own", "files", "threads"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/pod/box", {"pod/box/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, 1),
        ("1:cpu,cpuacct:/job", {"cpu/job/cpu.cfs_quota_us": 400000, "cpu/job/cpu.cfs_period_us": 100000}, 4),
        ("1:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_the_threads_are_those_that_the_quota_keeps_busy(own, files, threads, groups):
    groups(own, files)
    assert (Options().threads, Options(n_jobs=-1).threads, Options(n_jobs=9).threads) == (threads, threads, 9)


def test_without_groups_the_whole_machine_counts(groups):
    assert (memory.available_memory(), memory.available_memory(swap=False)) == (1005 * MB, 1000 * MB)
    assert Options().threads == 64


@pytest.mark.parametrize(("name", "value"), [("SLURM_MEM_PER_NODE", "400"), ("SLURM_MEM_PER_CPU", "100")])
def test_slurm_states_its_limits_in_the_environment_too(name, value, groups, monkeypatch):
    monkeypatch.setenv(name, value)
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=70 * MB, shared=20 * MB))
    assert (memory.available_memory(), Options().threads) == (400 * 2**20 - 50 * MB, 4)
