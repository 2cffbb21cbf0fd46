"""The plain loop that serves small jobs, and its border with the sweep."""

import numpy as np
import pytest

import gapkernel as gk
from tests.engines.subsequence.test_dp import assert_normalised, by_table, text

S = gk.Subsequence
FEW = [text(size) for size in (0, 1, 4, 19, 23)]


@pytest.fixture
def sweeps(seams):
    return seams.spy("run")


@pytest.mark.parametrize("kernel", [S(1), S(5), S((2, 7), decay=0.9), S("all"), S(30), S(4, decay=1e-300)], ids=repr)
def test_a_small_job_needs_no_sweep(kernel, sweeps):
    assert_normalised(kernel, FEW)
    assert_normalised(kernel, [text(12, "abz")], FEW, "float32")
    assert not sweeps


def test_the_choice_depends_on_the_job_and_the_engine_option(sweeps):
    assert_normalised(S(5).with_options(engine="dp"), FEW)
    assert sweeps
    sweeps.clear()
    S(5).gram([text(50, "abcdefghijklmnop", seed) for seed in range(20)])
    assert sweeps


def test_coefficients_that_span_no_float_go_to_the_sweep(sweeps):
    assert_normalised(S({1: 1e-300, 5: 1e300}), FEW)
    assert sweeps


@pytest.mark.parametrize("size", [20, 90])
def test_one_pair_on_each_side_of_the_border(size, sweeps):
    kernel, s, t = S((2, 5)), text(size), text(size + 3)
    raw, norms = by_table(kernel, s, t), by_table(kernel, s, s) * by_table(kernel, t, t)
    found = kernel.replace(normalize=False).pair(s, t), kernel.pair(s, t)
    np.testing.assert_allclose(found, [float(raw), float(raw / norms.sqrt())], rtol=1e-12)
    assert len(sweeps) == 2 * (size > 20)
