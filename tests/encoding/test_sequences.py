import numpy as np
import pandas as pd
import polars as pl
import pytest

import gapkernel as gk
from gapkernel.encoding.sequences import encode_sequences
from tests import naive

KERNEL = gk.Subsequence(2)
WORDS = ["cat", "cart", "", "tact"]
EXPECTED = naive.gram(KERNEL, WORDS)


@pytest.mark.parametrize(
    "collect",
    [
        tuple,
        iter,
        np.array,
        lambda words: np.array(words, object),
        lambda words: np.array(words, np.dtypes.StringDType()),
        lambda words: pd.Series(words, index=[3, 1, 9, 0]),
        pl.Series,
        lambda words: dict.fromkeys(words).keys(),
        lambda words: pl.Series([list(word) for word in words]),
    ],
)
def test_every_kind_of_collection(collect):
    np.testing.assert_allclose(KERNEL.gram(collect(WORDS), WORDS), EXPECTED)


@pytest.mark.parametrize(
    "spell",
    [
        list,
        tuple,
        str.encode,
        lambda word: bytearray(word.encode()),
        lambda word: [(letter, 1) for letter in word],
        lambda word: [ord(letter) << 70 for letter in word],
        lambda word: np.array([-ord(letter) for letter in word], np.int8),
        lambda word: np.array([2**63 + ord(letter) for letter in word], np.uint64),
    ],
)
def test_every_kind_of_sequence(spell):
    np.testing.assert_allclose(KERNEL.gram(map(spell, WORDS), map(spell, WORDS)), EXPECTED)


def test_equal_sequences_of_different_kinds():
    same = KERNEL.gram([b"ab", [97, 98], np.array([97, 98], np.uint8), [np.int64(97), 98]], np.array([[97, 98]]))
    assert same == pytest.approx(1)
    assert KERNEL.gram(["ab"], [["a", np.str_("b")], [97, 98], [b"a", b"b"], ["ab"]]).tolist() == [[1, 0, 0, 0]]


def test_large_integers_of_mixed_types_stay_apart():
    X = [np.array([2**62, 2**62], np.int64), np.array([2**62 + 1] * 2, np.uint64)]
    assert KERNEL.gram(X)[0, 1] == 0


@pytest.mark.parametrize("missing", [None, float("nan"), np.float32("nan"), pd.NA])
def test_a_missing_item_is_named(missing):
    with pytest.raises(ValueError, match="item 1 of Y is missing"):
        KERNEL.gram(["a"], ["a", missing])


@pytest.mark.parametrize(
    ("X", "Y", "cause"),
    [
        ("cat", "car", "pair"),
        (["cat"], b"car", "pair"),
        (["cat", b"car"], None, "str and bytes"),
        (["cat"], [b"car"], "str and bytes"),
        (7, None, "collection"),
        ({"id": "cat"}, None, "mapping"),
        (["a", 7], None, "item 1 of X is int"),
        ([{"a", "b"}], None, "item 0 of X is set"),
        ([[1], [1, 1.0]], None, "item 1 of X: a token"),
        ([["a", None]], None, "item 0 of X: a token"),
        ([[["a"]]], None, "item 0 of X: a token"),
        ([np.array([0.5])], None, "item 0 of X: a token"),
        (np.array([["cat"], ["car"]]), None, "table"),
        (pd.DataFrame({"text": ["cat"]}), None, "table"),
    ],
)
def test_bad_input_is_named(X, Y, cause):
    with pytest.raises(TypeError, match=cause):
        KERNEL(X, Y)


def test_a_tokenizer_must_give_tokens_in_order():
    with pytest.raises(TypeError, match="gave set for item 0"):
        KERNEL.replace(tokenizer=set).gram(["ab"])


def test_empty_collections():
    assert [KERNEL.gram(*sides).shape for sides in ([[]], [[], WORDS], [WORDS, []])] == [(0, 0), (0, 4), (4, 0)]
    assert KERNEL.diag([]).shape == (0,)
    assert KERNEL.gram(WORDS, KERNEL.prepare([])).shape == (4, 0)


def test_fingerprints_follow_the_tokens_alone():
    def fingerprint(items):
        return encode_sequences(items, None, "X").fingerprint()

    assert fingerprint(["ba", "c"]) == fingerprint([["b", "a"], ("c",)])
    assert len({fingerprint(X) for X in (["ba", "c"], ["b", "ac"], ["ab", "c"], ["ba", "d"], [b"ba", b"c"])}) == 5
