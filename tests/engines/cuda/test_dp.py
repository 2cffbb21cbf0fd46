import pickle
from decimal import Decimal

import numpy as np
import pytest

import gapkernel as gk
from tests import naive, strategies
from tests.contract import TOLERANCE, Contract
from tests.engines.cuda.cases import FORMS, KERNELS, MATRIX, VECTORS, assert_same_as_cpu, engine_and_tile, strings
from tests.seams import progress, stop

EDGES = [0, 1, 2, 7, 8, 9, 16, 19, 20, 21, 24, 31, 32, 33, 39, 40, 41, 64, 65, 80, 81, 97]
RAGGED = strings(EDGES + EDGES[:13])  # a full pack, and a second of three targets
KERNEL = FORMS["one length"]


@pytest.mark.usefixtures("gpu")
class TestContract(Contract):
    kernels = KERNELS
    items = strategies.sequences
    options = {"engine": "dp", "device": "cuda"}  # noqa: RUF012


def on_device(kernel, X, Y=None, **options):
    return kernel.gram(X, Y, device="cuda", engine="dp", **options)


def precisions(cupy):
    return {option[7:] for launch in cupy.launches for option in launch.options if option.startswith("-DREAL=")}


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_agrees_with_the_cpu_at_the_edges_of_strips_and_packs(gpu, form, dtype):
    others = strings([45, 0, 3, 90], "abce", seed=1)
    for X, Y in (RAGGED, None), (others, RAGGED) if dtype == "float32" else (RAGGED, others):
        assert_same_as_cpu(FORMS[form], X, Y, dtype=dtype)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_runs_on_the_device_alone(cupy, seams, form):
    seams.forbid("SubsequenceEngine.block")
    on_device(FORMS[form], RAGGED[:18], dtype="float32")
    assert precisions(cupy) == {"float"}


@pytest.mark.parametrize(
    ("kernel", "s", "t", "expected"),
    [
        (gk.Subsequence(1), "😀", "😁", 0),
        (gk.Subsequence(1), "a\0b", "b", 0.25),
        (gk.Subsequence(2), "x" * 5000 + "ab", "ab", 0.0625),
        (gk.Subsequence(2), "ab", "x" * 5000 + "ab", 0.0625),
        (gk.Subsequence(2), "cat", "cart", 0.1015625),
        (gk.Subsequence(2), ["the", "cat", "sat"], ["the", "dog", "sat"], 0.015625),
        (gk.Subsequence(2, similarity=gk.Similarity("bc", [[1, 0.5], [0.5, 1]])), "ab", "ac", 0.03125),
    ],
    ids=range(7),
)
def test_known_values(gpu, kernel, s, t, expected):
    assert on_device(kernel.replace(normalize=False), [s], [t])[0, 0] == expected


def test_float32_sums_do_not_drift(gpu):
    assert_same_as_cpu(KERNEL, strings([2000], "ACGT"), strings([2000], "ACGT", seed=1), dtype="float32")


@pytest.mark.parametrize(
    ("kernel", "size", "dtype", "used"),
    [
        (gk.Subsequence("all", decay=1.0), 150, "float32", {"float", "double"}),  # overflows float32
        (gk.Subsequence("all", decay=1.0), 1100, "float64", {"double"}),  # and float64
        (gk.Subsequence(5, decay=1e-200), 12, "float64", {"double"}),
        (gk.Subsequence((2, 5), decay=1e-8), 12, "float32", {"double"}),  # the weights span more than float32
        (gk.Subsequence((2, 5), decay=1e-200), 12, "float64", set()),  # and float64
        (gk.Subsequence(3, similarity=gk.Similarity("ab", [[1e-20, 0], [0, 1e20]])), 12, "float32", {"double"}),
        (gk.Subsequence(3, similarity=gk.Similarity("ab", [[0, 0], [0, 1]])), 12, "float64", set()),
    ],
)
def test_values_outside_a_floats_range_are_right(cupy, kernel, size, dtype, used):
    items = ["a" * size, "a" * 9 + "b", "abbaabab", "b" * 7, "a" * size]
    K = on_device(kernel, items, dtype=dtype)
    assert precisions(cupy) == used
    assert np.abs(K - kernel.gram(items, device="cpu", engine="dp")).max() <= TOLERANCE[dtype]
    shared, left, right = (naive.subsequence_by_table(kernel, items[i], items[j]) for i, j in ((2, 3), (2, 2), (3, 3)))
    assert abs(Decimal(float(K[2, 3])) - shared / (left * right).sqrt()) <= TOLERANCE[dtype]


def test_an_overflowed_pair_off_the_diagonal_is_computed_again(gpu):
    items = ["ab", "a" * 150, "ba", "a" * 140 + "b"]
    assert assert_same_as_cpu(gk.Subsequence("all", decay=1.0), items, items[::-1], dtype="float32")[1, 0] > 0


def test_a_raw_overflow_is_an_error(gpu):
    with pytest.raises(OverflowError, match="normalize=True"):
        on_device(gk.Subsequence("all", decay=1.0, normalize=False), ["a" * 150], dtype="float32")


def test_each_symmetric_pair_is_computed_once(cupy):
    on_device(KERNEL, strings([6] * 128))
    assert sum(len(launch.args["units"]) for launch in cupy.launches) == 128 + 96 + 64 + 32  # of 4 · 128 units


@pytest.mark.parametrize("form", ["one length", "all", "levels in memory", "soft"])
def test_bits_depend_on_neither_launches_nor_memory(emulate, seams, form):
    roomy = emulate(processors=4)
    expected = on_device(FORMS[form], RAGGED)
    seams.set(LAUNCH_WORK=2**12)
    tight = emulate(memory=2**21)
    tight.free = 14_000 + max(launch.args["carry_size"] * 8 for launch in roomy.launches)
    tight.on_launch = lambda launch: tight.launches.append(launch.args["first"])  # keep no arrays
    assert (on_device(FORMS[form], RAGGED) == expected).all()
    assert tight.refusals and max(tight.launches) > 0  # some launch took up a query in its middle


def test_too_little_memory_for_one_pair_names_the_way_out(cupy):
    cupy.free = 1000
    with pytest.raises(MemoryError, match=r"cuda:0 .* device='cpu'"):
        on_device(KERNEL, strings(EDGES[-3:]))


@pytest.mark.parametrize("similarity", [MATRIX, VECTORS])
def test_a_large_vocabulary_is_matched_in_small_tables(cupy, seams, similarity):
    seams.set(TABLE_ENTRIES=150)
    items = [f"ab{text}c" for text in strings([6] * 9, "abcdefghijklmnopqrstuvwxyz")]
    assert_same_as_cpu(gk.Subsequence(3, similarity=similarity), items)
    assert len(cupy.launches) > 3 and all(launch.args["matches"][1:].size <= 150 for launch in cupy.launches)


def test_a_few_very_long_items_go_to_the_cpu(cupy):
    assert_same_as_cpu(KERNEL, strings([8000]), strings([8000], seed=1))
    assert not cupy.launches


def test_a_block_reports_progress_and_stops_between_launches(cupy, seams):
    seams.set(LAUNCH_WORK=2**16)
    engine, tile = engine_and_tile(KERNEL, RAGGED)
    shares = []
    cupy.on_launch = lambda launch: shares.append(progress(tile))
    engine.block(tile)
    assert len(shares) > 3 and (np.diff(shares) > 0).all() and progress(tile) == pytest.approx(1)

    def stopping(launch):
        cupy.launches.append(launch)
        stop(tile)

    cupy.on_launch = stopping
    engine.block(tile)
    assert len(cupy.launches) == 1


def test_a_used_engine_pickles_without_the_device(emulate):
    emulate()
    engine, tile = engine_and_tile(FORMS["vectors"], RAGGED[:12])
    expected, data = engine.block(tile), pickle.dumps(engine)
    elsewhere = emulate()
    assert (pickle.loads(data).block(tile) == expected).all() and elsewhere.launches


def test_other_operations_and_the_algebra_run_on_the_device(gpu):
    X, V = RAGGED[4:16], np.arange(12.0)
    K = assert_same_as_cpu(KERNEL, X)
    assert np.allclose(KERNEL.matvec(X, None, V, device="cuda", engine="dp"), K @ V, rtol=1e-12)
    assert (KERNEL.nearest(X, k=1, device="cuda", engine="dp")[0][:, 0] == (K - np.eye(12)).argmax(axis=1)).all()
    assert_same_as_cpu((KERNEL + FORMS["all"]) ** 2, X)


def test_a_stored_matrix_is_computed_on_the_device(gpu, tmp_path):
    pytest.importorskip("zarr")
    stored = on_device(KERNEL, RAGGED[:12], out=tmp_path / "K.zarr")
    assert stored.attrs["plan"]["device"] == "cuda" and (stored[:] == on_device(KERNEL, RAGGED[:12])).all()


@pytest.mark.parametrize("symmetric", [True, False])
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_out_may_be_on_the_device(gpu, symmetric, dtype):
    Y = None if symmetric else RAGGED[:20]
    out = gpu.empty((len(RAGGED), len(Y or RAGGED)), dtype)
    assert on_device(KERNEL, RAGGED, Y, out=out, max_memory="400kB") is out
    assert (out.get() == on_device(KERNEL, RAGGED, Y, dtype=dtype)).all()
    with pytest.raises(ValueError, match="shape"):
        on_device(KERNEL, RAGGED[:2], out=out)


def test_out_may_nearly_fill_the_device(cupy):
    out = cupy.empty((len(RAGGED),) * 2, "float64")
    cupy.free = 2000
    KERNEL.gram(RAGGED, out=out, device="cpu")
    assert cupy.refusals and (out.get() == KERNEL.gram(RAGGED, device="cpu")).all()
