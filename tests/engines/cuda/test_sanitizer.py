import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="the sanitizer is loaded through LD_PRELOAD")
def test_the_kernels_stay_inside_their_arrays(emulate):
    library = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    done = subprocess.run(
        [sys.executable, "-m", "tests.engines.cuda.sanitized"],
        cwd=Path(__file__).parents[3],
        env=os.environ | {"LD_PRELOAD": library, "ASAN_OPTIONS": "detect_leaks=0:symbolize=0"},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "clean\n", done.stderr
    assert "heap-buffer-overflow" in done.stderr  # the fault that was planted afterwards
