"""Short lengths from features, added to the recurrence's longer ones."""

import numpy as np
import pytest

import gapkernel as gk
from gapkernel.backends.simd import emitter
from gapkernel.engines.subsequence import choices
from gapkernel.engines.subsequence.split import SplitLengths
from tests.contract import TOLERANCE
from tests.engines.subsequence.test_dp import UNEVEN, assert_normalised, text

S = gk.Subsequence


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize(
    ("kernel", "cut"), [(S((1, 5)), 1), (S((1, 5), decay=0.9), 4), (S({1: 2, 2: 0, 3: 0.1, 5: 7}), 1)], ids=repr
)
def test_agrees_with_the_definition(kernel, cut, dtype, monkeypatch):
    monkeypatch.setattr(choices, "_engines", lambda direct: [SplitLengths(direct, cut)])
    assert kernel.plan(UNEVEN).engine == "dp+features"
    assert_normalised(kernel, UNEVEN, dtype=dtype)
    assert_normalised(kernel, [text(30, "abz")], UNEVEN, dtype)
    assert_normalised(kernel, UNEVEN, [text(97)], dtype)


def test_the_planner_splits_a_long_job_with_avx512_unless_one_engine_is_named(monkeypatch):
    monkeypatch.setattr(emitter, "host", lambda: emitter.AVX512)
    X, kernel = np.random.default_rng(0).integers(0, 27, (200, 120)), S((1, 5)).with_options(device="cpu")
    assert [kernel.plan(X, engine=engine).engine for engine in ("auto", "dp")] == ["dp+features", "dp"]
    assert kernel.plan(X[:20]).engine == "dp"
    np.testing.assert_allclose(kernel.gram(X), kernel.gram(X, engine="dp"), atol=1e-13)
    np.testing.assert_allclose(kernel.matrix(X)[7], kernel.pairs(X[[7] * 200], X), atol=1e-13)
