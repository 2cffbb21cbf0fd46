import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from Bio.Seq import MutableSeq, Seq
from Bio.SeqRecord import SeqRecord
from hypothesis import given
from hypothesis import strategies as st
from nltk import Tree
from scipy.sparse import csr_array

import gapkernel as gk
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.collection import snapshot
from gapkernel.encoding.sequences import encode_pair, encode_sequences
from gapkernel.encoding.sets import encode_sets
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
        Seq,
        MutableSeq,
        lambda word: SeqRecord(Seq(word)),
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
        (Seq("ACGT"), None, "one Seq;"),
        (["cat"], SeqRecord(Seq("ACGT")), "one SeqRecord;"),
        (7, None, "collection"),
        ({"id": "cat"}, None, "mapping"),
        (["a", 7], None, "item 1 of X is int"),
        ([{"a", "b"}], None, "item 0 of X is set"),
        ([[1], [1, 1.0]], None, "item 1 of X cannot be read: a token"),
        ([["a", None]], None, "item 0 of X cannot be read: a token"),
        ([[["a"]]], None, "item 0 of X cannot be read: a token"),
        ([np.array([0.5])], None, "item 0 of X cannot be read: a token"),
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


def decoded(encoded):
    return [[encoded.tokens[code] for code in encoded[index]] for index in range(len(encoded))]


@pytest.mark.parametrize("unknown", [Seq(None, 5), SeqRecord(None)])
def test_a_sequence_without_letters_is_named(unknown):
    with pytest.raises(ValueError, match="item 1 of X is a sequence whose letters are not known"):
        KERNEL.gram(["a", unknown])


@pytest.mark.parametrize(
    ("items", "tokenizer", "expected"),
    [
        (["aB", "Ab["], None, [["a", "b"], ["a", "b", "["]]),
        (["ßẞİΣς"], None, [["ß", "ß", "İ", "σ", "σ"]]),
        (["Straße STRASSE"], "words", [["strasse", "strasse"]]),
        ([b"aA\xc9"], None, [[97, 97, 0xC9]]),
        ([bytearray(b"A"), [65]], None, [[97], [65]]),
        ([["The", b"THE", ("Cat", 65)]], None, [["the", b"the", ("cat", 65)]]),
        ([np.array([65, 97])], None, [[65, 97]]),
    ],
)
def test_ignore_case_moves_no_position(items, tokenizer, expected):
    encoded = encode_sequences(items, tokenizer, "X", ignore_case=True)
    assert decoded(encoded) == expected
    assert len(set(encoded.tokens)) == len(encoded.tokens)


@given(st.text("aAbß ẞΣς"), st.text("aAbß ẞΣς"), st.sampled_from([None, "words", "smiles"]), st.booleans())
def test_a_pair_is_encoded_like_a_collection(s, t, tokenizer, ignore_case):
    def pattern(codes):
        return [list(codes).index(code) for code in codes]

    codes, cut = encode_pair(s, t, tokenizer, ignore_case)
    orders = [encode_sequences(pair, tokenizer, "X", ignore_case) for pair in ([s, t], [t, s])]
    assert (pattern(codes), cut) in [(pattern(order.codes), order.sizes[0]) for order in orders]


def test_sets_ignore_case():
    assert decoded(encode_sets(["The the", {"THE"}], "words", "X", ignore_case=True)) == [["the"], ["the"]]


@pytest.mark.parametrize("spell", [str, str.encode])
def test_folded_items_take_the_case_of_the_alphabet(spell):
    folded = encode_sequences([spell("acGTN")], None, "X", ignore_case=True)
    assert decoded(Alphabet.of(spell("ACGT"), True).respelt(folded)) == [list(spell("ACGTn"))]
    with pytest.raises(ValueError, match="differ only in case"):
        Alphabet.of(spell("aA"), False).respelt(folded)


def test_smiles_tokens():
    tokens = "Cl C ( = O ) c 1 c [nH] c %12 1 / [C@@H] Br . [Na+] S c %(100) -> [Fe]".split()  # noqa: SIM905
    assert decoded(encode_sequences(["".join(tokens)], "smiles", "X")) == [tokens]


def test_ascii_text_takes_little_memory_beside_its_codes():
    items = ["ACGT" * 75] * 20_000 + ["N" * 2000 + "xy"]
    tracemalloc.start()
    encoded = encode_sequences(items, None, "X", ignore_case=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * encoded.codes.nbytes
    assert decoded(encoded.take(np.array([0, 19_999, 20_000]))) == [list(items[i].lower()) for i in (0, -2, -1)]


@pytest.mark.parametrize("rows", [np.eye(2, dtype=bool), np.eye(2, dtype=bool).tolist(), np.eye(3, dtype=np.uint8)])
def test_rows_of_bits_are_not_sets(rows):
    with pytest.warns(UserWarning, match=r"np.flatnonzero\(row\) for row in X"):
        encode_sets(rows, "words", "X")
    assert gk.Subsets(1).gram([np.flatnonzero(row) for row in rows])[0, 1] == 0


@pytest.mark.parametrize(
    ("items", "change"),
    [
        (np.eye(2), lambda X: X.fill(7)),
        (csr_array(np.eye(2)), lambda X: X.data.fill(7)),
        (pd.DataFrame({"n": [1], "tokens": [["a"]]}), lambda X: X.tokens[0].append("b")),
        ([np.arange(2), "a"], lambda X: X[0].fill(7)),
        ([["a"], {"a"}, bytearray(b"a")], lambda X: [item.clear() for item in X]),
        ([{"title": ("a", ["b"])}], lambda X: X[0]["title"][1].clear()),
        ([Tree.fromstring("(S (N cats))")], lambda X: X[0][0].set_label("V")),
        ([Counter("ab")], lambda X: X[0].update("a")),
        ([MutableSeq("AC")], lambda X: X[0].reverse()),
    ],
)
def test_a_snapshot_keeps_the_data_as_it_was(items, change):
    before, kept = str(items), snapshot(items)
    change(items)
    assert str(kept) == before != str(items)


@pytest.mark.parametrize(
    "kernel", [gk.Subsequence(2), gk.Subsets(), gk.Subsequence(2).on(slice(1, None))], ids=["tokens", "sets", "slice"]
)
def test_the_rows_of_a_tensor_are_items(kernel):
    rows = [[3, 1, 4, 1], [1, 4, 2, 1], [7, 3, 1, 4]]
    tensor = pytest.importorskip("torch").tensor(rows)
    assert (kernel.gram(tensor) == kernel.gram(rows)).all()
    np.testing.assert_allclose(kernel.gram(rows, kernel.prepare(tensor)), kernel.gram(rows), atol=1e-11)


@pytest.mark.parametrize("column", [pd.Series, pl.Series])
def test_pair_refuses_two_columns_of_text_and_both_ways_out_work(column):
    kernel, s, t = gk.Substring(1), column(["ab", "cd"]), column(["ab", "ef"])
    with pytest.raises(TypeError, match="two columns"):
        kernel.pair(s, t)
    assert kernel.pairs(s, t).tolist() == pytest.approx([1, 0])
    assert kernel.pair(list(s), list(t)) == pytest.approx(0.5)
