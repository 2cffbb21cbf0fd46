import numpy as np
import pytest

import gapkernel as gk
from gapkernel.tiles import turning
from tests import naive_dna, naive_substrings  # noqa: F401  (they register these kernels' definitions)
from tests.contract import assert_within_promise

RNG = np.random.default_rng(0)
SHORT, LONG = (["".join(row) for row in RNG.choice(list("ACGT"), shape)] for shape in ((400, 20), (300, 200)))


@pytest.mark.parametrize("kernel", [gk.GappedKmer(), gk.LSGKM(center=(50, 50))], ids=repr)
def test_either_way_round_is_the_same_computation(kernel, monkeypatch):
    turned, ready = [], turning.Turned.ready
    monkeypatch.setattr(turning.Turned, "ready", lambda self: turned.append(len(self.rows)) or ready(self))
    K = kernel.gram(SHORT, LONG)
    np.testing.assert_allclose(K, kernel.gram(LONG, SHORT).T, rtol=0, atol=1e-14)
    assert turned == [len(SHORT)] and K.flags.c_contiguous
    assert kernel.plan(SHORT, LONG).seconds == kernel.plan(LONG, SHORT).seconds
    np.testing.assert_allclose(K, kernel.gram(SHORT, LONG, engine="dp"), rtol=0, atol=1e-13)
    assert turned == [len(SHORT)]
    assert_within_promise(K[:2, -1:], kernel, SHORT[:2], LONG[-1:])


def test_a_matrix_plans_its_transpose_once(monkeypatch):
    made, turned = [], turning.Turned
    monkeypatch.setattr(turning, "Turned", lambda inner: made.append(inner) or turned(inner))
    K = gk.GappedKmer().matrix(SHORT, LONG)
    assert (K.toarray() == K.toarray()).all() and len(made) == 1
