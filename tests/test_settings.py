import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest

import gapkernel as gk
from gapkernel.core.options import Options, check_options

KERNEL = gk.Subsequence(2)


def dtype(kernel=KERNEL, **options):
    return kernel.gram(["ab"], **options).dtype


def test_the_call_wins_over_the_kernel_and_the_kernel_over_the_thread():
    carrying = pickle.loads(pickle.dumps(KERNEL.with_options(dtype="float32")))
    assert (dtype(carrying), dtype(carrying, dtype=float)) == ("float32", "float64")
    with gk.options(dtype="float32"), ThreadPoolExecutor(1) as pool:
        with gk.options(n_jobs=1):
            assert (dtype(), dtype(KERNEL.with_options(dtype="float64"))) == ("float32", "float64")
        assert pool.submit(dtype).result() == "float64"
    assert dtype() == "float64"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dtype", "float16"),
        ("dtype", "real"),
        ("device", "gpu"),
        ("engine", "fast"),
        ("n_jobs", 0),
        ("n_jobs", 1.5),
        ("progress", "yes"),
        ("max_memory", "lots"),
        ("max_memory", -1),
        ("client", "tcp://127.0.0.1"),
        ("njobs", 1),
    ],
)
def test_bad_options_are_named(name, value):
    for call in (KERNEL.with_options, dtype):
        with pytest.raises((TypeError, ValueError), match=name):
            call(**{name: value})


@pytest.mark.parametrize(("given", "size"), [("2GB", 2 * 10**9), ("1.5 MiB", 3 * 2**19), ("64k", 64000), (1e6, 10**6)])
def test_sizes(given, size):
    assert check_options({"max_memory": given}) == {"max_memory": size}


@pytest.mark.parametrize("variable", ["NUMBA_NUM_THREADS", "OMP_NUM_THREADS"])
def test_threads_obey_the_environment_unless_given(monkeypatch, variable):
    monkeypatch.setenv(variable, "1")
    assert (Options().threads, Options(n_jobs=3).threads) == (1, 3)
