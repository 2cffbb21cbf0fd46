"""Run the tests that need a GPU and then the GPU benchmark, from a checkout, with nothing installed.

    python -m benchmarks.on_gpu

The machine needs NumPy, SciPy, Numba, CuPy and pytest. If it lacks gapkernel's smaller dependencies or Hypothesis,
first fetch them into build/carried, on any machine of the same platform that has a network, and copy that folder along:

    python -m benchmarks.on_gpu --fetch 3.12  # the version of Python on the GPU's machine
"""

from __future__ import annotations

import argparse
import os
import re
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CARRIED = ROOT / "build" / "carried"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
PYTEST = "-m", "pytest", "-q", "-p", "no:cacheprovider"
AT_ONCE = (
    "-p",
    "benchmarks.on_gpu",
    "--tb=short",
    "-rs",
)  # this module is also a plugin of pytest, which prints the failures
SMALL = "filelock", "hypothesis", "psutil", "threadpoolctl", "tqdm"  # all else that the tests and the benchmark import
LARGE = "numba", "numpy", "scipy", "cupy"  # which the machine must have itself
MOST_PROCESSES = 8  # of tests, which spend most of their time compiling; each opens a context of about 500 MB
TESTS_END, ALL_ENDS = 270, 470  # seconds from the start, at which whatever still runs is stopped


def lowest_versions() -> dict[str, str]:
    """The lowest version that pyproject.toml allows of each dependency, and of CuPy under any of its names."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = project["dependencies"] + project["optional-dependencies"]["cuda12"]
    return dict(re.findall(r"^(\w+).*>=([\d.]+)", "\n".join(declared), re.MULTILINE))


def lacking(names: tuple[str, ...]) -> list[str]:
    """Those of these packages that are missing or too old, as the tests will find them: carried ones come first."""
    from packaging.version import Version  # pytest brings it

    found: dict[str, str] = {}
    for package in metadata.distributions(path=[str(CARRIED / PYTHON), *sys.path]):
        found.setdefault(re.sub(r"[-_]cuda.*", "", package.name.lower()), package.version)
    lowest = {name: lowest_versions().get(name, "0") for name in names}
    return [
        f"{name} {lowest[name]} or later (it has {found[name]})" if name in found else name
        for name in names
        if name not in found or Version(found[name]) < Version(lowest[name])
    ]


def pytest_configure() -> None:
    """Hypothesis would spend minutes on shrinking a failing example before it reported one."""
    from hypothesis import Phase, settings

    settings.register_profile("at once", settings(), phases=[Phase.explicit, Phase.generate])
    settings.load_profile("at once")


def pytest_runtest_logreport(report: Any) -> None:
    """Print a failure as it happens, since the run may be stopped before its summary."""
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", end="", flush=True)


def fetch(python: str) -> None:
    """psutil and Hypothesis have compiled parts, so each version of Python gets its own folder."""
    wanted = (f"{name}>={lowest_versions().get(name, 0)}" for name in SMALL)
    options = f"--target={CARRIED / python}", f"--python-version={python}", "--only-binary=:all:", "--upgrade"
    pip = sys.executable, "-m", "pip", "install", "-q", "--no-compile", "--no-warn-conflicts"
    subprocess.run([*pip, *options, *wanted], check=True)


def run(arguments: list[str], end: float, show: bool = True) -> subprocess.CompletedProcess[bytes]:
    """Run Python in the checkout until the clock reads `end`. Output is passed on as it comes, or else returned."""
    paths = os.pathsep.join(filter(None, [str(ROOT), str(CARRIED / PYTHON), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    output, seconds = None if show else subprocess.PIPE, end - time.monotonic()
    command = [sys.executable, *arguments]
    try:
        return subprocess.run(command, cwd=ROOT, env=variables, stdout=output, timeout=seconds)
    except subprocess.TimeoutExpired as late:
        print(f"Stopped after {seconds:.0f} s, to stay within the time limit.", flush=True)
        return subprocess.CompletedProcess(command, 1, late.stdout or b"")


def tests_pass(end: float) -> bool:
    """Run the tests that use a real GPU, shared among several processes."""
    listing = run([*PYTEST, "--collect-only", "-k", "real_gpu", "tests/engines/cuda"], end, show=False)
    if listing.returncode:
        print(listing.stdout.decode(), flush=True)
        return False
    names = [line for line in listing.stdout.decode().splitlines() if "::" in line and "real_gpu" in line]
    count = min(os.cpu_count() or 1, MOST_PROCESSES, len(names))
    with ThreadPoolExecutor(count) as pool:
        shares = ([*PYTEST, *AT_ONCE, *names[first::count]] for first in range(count))
        return not any(done.returncode for done in pool.map(lambda arguments: run(arguments, end), shares))


def main(strings: int) -> int:
    start = time.monotonic()
    if missing := lacking(SMALL):
        sys.exit(
            f"This Python lacks {', '.join(missing)}. Where there is a network, run "
            f"`python -m benchmarks.on_gpu --fetch {PYTHON}`, and copy build/carried along with the checkout."
        )
    if missing := lacking(LARGE):
        sys.exit(f"This Python lacks {', '.join(missing)}. Install that on this machine.")
    # Without this check the tests would all be skipped, and so pass.
    check = "import gapkernel as gk; gk.Subsequence(3).gram(['a GPU'], device='cuda', engine='dp')"
    if run(["-c", check], start + TESTS_END).returncode:
        sys.exit("No GPU is usable, for the reason above.")
    passed = tests_pass(start + TESTS_END)
    benchmark = f"from benchmarks.suites import cuda; cuda.print_rates({strings})"
    timed = not run(["-c", benchmark], start + ALL_ENDS).returncode
    print(
        f"The tests {'passed' if passed else 'FAILED'} and the benchmark {'ran' if timed else 'FAILED'}, "
        f"in {time.monotonic() - start:.0f} s."
    )
    return 0 if passed and timed else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fetch", metavar="VERSION", help="only fetch the dependencies, for this version of Python")
    parser.add_argument("--strings", type=int, default=20_000, help="how many the benchmark compares")
    given = parser.parse_args()
    sys.exit(fetch(given.fetch) if given.fetch else main(given.strings))
