"""What a new process sees."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import gapkernel

CALL = "import gapkernel as gk; print(gk.Subsequence(2, normalize=False).gram(['cat', 'car'])[0, 1])"


def python(code, folder, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=environment, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def installed(folder):
    shutil.copytree(Path(gapkernel.__file__).parent, folder / "gapkernel", ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def test_import_is_light_and_a_second_process_compiles_nothing(tmp_path):
    heavy = "sklearn", "cupy", "zarr", "dask", "matplotlib", "scipy.sparse", "click", "pandas"
    report = f"import gapkernel, sys; print([name for name in {heavy} if name in sys.modules])"
    assert python(report, installed(tmp_path), NUMBA_DEBUG_CACHE="1") == "[]\n"
    first, second = (python(CALL, tmp_path, NUMBA_DEBUG_CACHE="1") for _ in range(2))
    assert "saved" in first and "saved" not in second and second.endswith("0.0625\n")


def test_works_where_no_cache_can_be_written(tmp_path):
    # Permissions do not bind root, so a file stands wherever a cache folder would go.
    for package in installed(tmp_path).rglob("__init__.py"):
        package.with_name("__pycache__").touch()
    (home := tmp_path / "home").touch()
    assert python(CALL, tmp_path, HOME=str(home), XDG_CACHE_HOME=str(home / "cache")) == "0.0625\n"
    assert not list(tmp_path.rglob("*.nbi"))
