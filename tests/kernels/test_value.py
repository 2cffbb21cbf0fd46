import copy
import dataclasses
import pickle

import numpy as np
import pytest

import gapkernel as gk


def test_prints_as_its_call():
    assert repr(gk.Subsequence()) == "Subsequence(length=3)"
    kernel = gk.Subsequence({3: 1, 1: 2}, decay=np.float32(0.25)).with_options(dtype=np.float32)
    assert repr(kernel) == "Subsequence(length={1: 2.0, 3: 1.0}, decay=0.25).with_options(dtype='float32')"


def test_compares_by_value():
    assert len({gk.Subsequence([1, 3]), gk.Subsequence((1, np.int8(3))), gk.Subsequence(3)}) == 2
    assert gk.Subsequence(tokenizer=lambda s: s) != gk.Subsequence(tokenizer=lambda s: s)


def test_cannot_change():
    weights = {1: 1.0}
    kernel = gk.Subsequence(weights)
    weights[2] = kernel.parameters["length"][3] = 1.0
    assert kernel.length == {1: 1.0}
    assert copy.deepcopy(kernel) == kernel
    with pytest.raises(dataclasses.FrozenInstanceError):
        kernel.decay = 1
    with pytest.raises(TypeError, match="GramTransformer"):
        kernel.set_params(decay=1)


def test_replace_checks_and_keeps_options():
    kernel = gk.Subsequence().with_options(n_jobs=1)
    assert kernel.replace(decay=1) == gk.Subsequence(decay=1.0).with_options(n_jobs=1)
    with pytest.raises(TypeError, match="no parameter 'decey'"):
        kernel.replace(decey=1)
    with pytest.raises(ValueError, match="decay"):
        kernel.replace(decay=2)


def test_a_prepared_collection_serves_any_kernel_and_pickles():
    X, words = ["a b", "b a b"], gk.Subsequence(2, tokenizer="words")
    prepared = gk.Subsequence(2).prepare(iter(X))
    assert list(prepared) == X
    assert (words.gram(prepared) == words.gram(X)).all()
    assert (gk.Subsequence(2).gram(pickle.loads(pickle.dumps(prepared))) == gk.Subsequence(2).gram(X)).all()
