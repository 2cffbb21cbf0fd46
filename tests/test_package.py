"""What a new process sees: a light import, and a cache of compiled code that is never stale and never in the way."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gapkernel

# It prints what a compiled function returns, and whether its code came from the cache.
CALL = """
from gapkernel.probe.caller import scaled
print(scaled({}), bool(scaled.stats.cache_hits))
"""
CALLER = """
from gapkernel.jit import jit
from gapkernel.factor import factor

@jit
def scaled(x):
    return x * factor()
"""
CALLEE = """
from gapkernel.jit import jit

@jit
def factor():
    return {}
"""


def python(code, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout.strip()


@pytest.fixture
def small(tmp_path):
    """A package with our `jit` and two compiled functions, of which one calls the other in another folder."""
    package = tmp_path / "gapkernel"
    (package / "probe").mkdir(parents=True)
    shutil.copy(Path(gapkernel.__file__).with_name("jit.py"), package)
    (package / "__init__.py").touch()
    (package / "probe/caller.py").write_text(CALLER)
    (package / "factor.py").write_text(CALLEE.format(2))
    return tmp_path


def test_import_is_light_and_a_second_process_compiles_nothing(tmp_path):
    shutil.copytree(Path(gapkernel.__file__).parent, tmp_path / "gapkernel", ignore=shutil.ignore_patterns("*.nbc"))
    heavy = "sklearn", "cupy", "zarr", "dask", "matplotlib", "scipy.sparse", "click", "pandas", "torch"
    call = f"""
import gapkernel as gk, numba.core.event, pathlib, sys
print([name for name in {heavy} if name in sys.modules], any(pathlib.Path().rglob("*.nbc")))
with numba.core.event.install_recorder("numba:compile") as compilations:
    print(gk.Subsequence(2, normalize=False).gram(["cat", "car"])[0, 1], bool(compilations.buffer))
"""
    assert [python(call, tmp_path) for _ in range(2)] == ["[] False\n0.0625 True", "[] True\n0.0625 False"]


def test_an_edit_in_any_folder_recompiles_and_leaves_no_stale_file(small):
    assert python(CALL.format(3), small) == "6 False"
    (small / "gapkernel/factor.py").write_text(CALLEE.format(10))
    assert python(CALL.format(3), small) == "30 False"
    assert len(list(small.rglob("*.nbc"))) == 2


def test_each_signature_and_cpu_has_its_own_file_and_a_damaged_one_is_replaced(small):
    python(CALL.format(3) + CALL.format(1.5), small)
    python(CALL.format(3), small, NUMBA_CPU_NAME="generic")
    files = list(small.rglob("scaled*"))
    assert len(files) == 3
    assert python(CALL.format(1.5), small) == "3.0 True"

    for file in files:
        file.write_bytes(file.read_bytes()[:100])
    assert [python(CALL.format(3), small) for _ in range(2)] == ["6 False", "6 True"]


def test_a_full_disk_costs_only_the_compilation(small):
    pytest.importorskip("resource")
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert python(limit + CALL.format(3), small, PYTHONDONTWRITEBYTECODE="1") == "6 False"
    assert not list(small.rglob("scaled*"))


def test_works_where_no_cache_can_be_written(small):
    # Permissions do not bind root, so a file stands wherever a cache folder would go.
    for blocked in "gapkernel/__pycache__", "gapkernel/probe/__pycache__", "home":
        (small / blocked).touch()
    assert (
        python(CALL.format(3), small, HOME=str(small / "home"), XDG_CACHE_HOME=str(small / "home/cache")) == "6 False"
    )
    assert not list(small.rglob("*.nbc"))
