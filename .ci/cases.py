"""A small case of each engine, to compare two machines or two sets of dependencies.

    python .ci/cases.py save FILE [CASE ...]       on the first
    python .ci/cases.py compare FILE [CASE ...]    on the second

To add a case, add a line to `CASES`. Under emulation its time is nearly all compilation, so the size of its input
hardly matters, but each new combination of kernel, length and dtype does.
"""

# ruff: noqa: E402
import gc
import io
import os
import platform
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path

cache = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = cache.name  # all code is compiled anew, so that its instructions can be looked at
os.chdir(Path(__file__).parents[1])
gc.disable()  # collecting is a large part of the time of compiling

import numpy as np
from click.testing import CliRunner
from numba.core.event import install_recorder

import gapkernel as gk
from gapkernel.backends.simd.emitter import host
from gapkernel.cli import main
from gapkernel.numerics.wide import TOLERANCE

# The instruction that multiplies, or multiplies and adds, vectors of float64, by the vectors' size in bytes.
VECTOR_PRODUCT = {64: r"v(fmadd\d+|mul)pd\s.*%zmm", 32: r"v(fmadd\d+|mul)pd\s.*%ymm", 16: r"mulpd|fm(la|ul)\b.*\.2d"}


def words(alphabet, longest, count=40):
    rng = np.random.default_rng(0)
    return ["".join(rng.choice(list(alphabet), rng.integers(longest // 2, longest))) for _ in range(count)]


DNA, TEXT, PROTEINS = words("ACGT", 60), words("abcdefghijklmnopqrstuvwxyz ", 20), words("ARNDCQEGHILKMFPSTWYV", 30)
TREES = [f"(S (NP (D {word[0]}) (N {word[1]})) (VP (V {word[2]})))" for word in DNA]
ROWS, WEIGHTS = np.random.default_rng(0).normal(size=(40, 30)), np.linspace(-1, 1, 40) / 40
LSGKM = gk.LSGKM(7, informative=5, mismatches=2)


def readme():
    """The matrix that the README's first command prints. It must come from the recurrence, on this CPU's vectors."""
    arguments = shlex.split(re.search(r"\.venv/bin/gapkernel (.*)", Path("README.md").read_text("utf-8"))[1])
    plan = CliRunner().invoke(main, [*arguments, "--dry-run"], catch_exceptions=False).stdout
    assert "by the dp engine on cpu" in plan, plan
    with install_recorder("numba:compile") as recorder:
        table = CliRunner().invoke(main, arguments, catch_exceptions=False).stdout
    compiled = {event.data["dispatcher"] for _, event in recorder.buffer}
    sweeps = [function for function in compiled if re.search(r"\.(dp|simd)\.", function.py_func.__module__)]
    code = (text for function in sweeps for text in function.inspect_asm().values())
    products = max((len(re.findall(VECTOR_PRODUCT[host().vector_bytes], text)) for text in code), default=0)
    assert products >= 5, "the recurrence does not have a vector product for each of its levels"
    lanes = host().lanes("float64")
    print(f"gapkernel {shlex.join(arguments)}: the recurrence, with {products} products of {lanes} lanes")
    return np.loadtxt(io.StringIO(table), skiprows=1, delimiter="\t", usecols=range(1, table.count("\n")))


def by_features(kernel, items):
    K = kernel.matrix(items, engine="features")
    assert K.route not in ("tiles", "stored matrix"), K.route
    return K @ WEIGHTS


def svc():
    """Solvers that round differently stop at different points within `tol`, so that is made far smaller than usual."""
    from gapkernel.sklearn import KernelSVC

    model = KernelSVC(gk.Substring(3), tol=1e-9).fit(DNA, [item.count("A") > item.count("C") for item in DNA])
    return model.decision_function(DNA).astype(np.float32)  # so that the bound is that of float32


# Each result is about 1 in size or less, so that the error bound applies to it as it is.
CASES = {
    "readme": readme,
    "dense-features": lambda: gk.Subsequence(3).gram(DNA, engine="features"),
    "max-gaps": lambda: gk.Subsequence(3, max_gaps=1).gram(TEXT, engine="features"),
    "substring": lambda: gk.Substring(3).gram(DNA, engine="dp"),
    "shared-substrings": lambda: gk.Substring(3).gram(DNA, engine="features"),
    "lsgkm": lambda: LSGKM.gram(DNA, engine="dp"),
    "lsgkm-covering": lambda: gk.LSGKM(center=(50, 50)).gram(words("ACGT", 300, 100)),
    "lsgkm-matvec": lambda: by_features(LSGKM, DNA),
    "weighted-degree": lambda: gk.WeightedDegree(6, shift=2).gram(DNA),
    "local-alignment": lambda: gk.LocalAlignment().gram(PROTEINS),
    "trees": lambda: gk.SubsetTree().gram(TREES),
    "sets": lambda: gk.Subsets(tokenizer=None).gram(TEXT),
    "polynomial": lambda: gk.Polynomial(3, normalize=True).gram(ROWS),
    "svc": svc,
}


def run(action, file, *names):
    saved, found = dict(np.load(file)) if action == "compare" else None, {}
    for name in names or CASES:
        start = time.process_time()
        found[name] = values = CASES[name]()
        assert np.isfinite(values).all() and np.ptp(values) > 0, f"{name} gives nothing to compare"
        if saved is not None:
            assert values.shape == saved[name].shape, f"{name} has another shape"
            error = np.abs(values - saved[name]).max()
            print(f"{name:18} on {platform.machine()} differs by {error:.1e} ({time.process_time() - start:.0f} s)")
            assert error <= TOLERANCE[values.dtype.name], f"{name} is outside the error bound"
    if saved is None:
        np.savez(file, **found)


if __name__ == "__main__":
    if sys.argv[1:2] not in (["save"], ["compare"]) or len(sys.argv) < 3:
        sys.exit(__doc__)
    run(*sys.argv[1:])
