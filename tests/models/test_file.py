import gzip
import json
import pickle
import zipfile
from collections import Counter, namedtuple
from datetime import date
from pathlib import Path

import nltk
import numpy as np
import pandas as pd
import polars as pl
import pytest
from Bio.Seq import Seq
from Bio.SeqRecord import SeqRecord
from scipy.sparse import csr_array

import gapkernel as gk
from gapkernel import Model, load
from gapkernel.cli.kernels import KERNELS
from gapkernel.encoding.trees import as_tree
from gapkernel.formats import ReadError
from gapkernel.kernels.algebra import MOST_DEPTH

PINNED = {number: Path(__file__).with_name(f"format-{number}.model") for number in (1, 2)}
SOFT = gk.Similarity(["a", ("b", 1)], [[1, 0.25], [0.25, 1]])
TEXTS, ROWS = ["ACGT", "GATTACA"], np.array([[1.5, 0], [0, -2]])
FRAME = {"text": TEXTS, "size": [1.5, 2], "day": [date(2020, 1, 1)] * 2}
Row = namedtuple("Row", "text day")


def deep_tree(depth):
    tree = "leaf"
    for _ in range(depth):
        tree = ("S", tree)
    return tree


def pinned_model(format):
    """The model of format-1.model or format-2.model. None of them may ever change."""
    words = gk.Substring({1: 0.5, 2: 1}, tokenizer="words").on("text")
    kernel = (2 * words + gk.Subsequence(2, similarity=SOFT).on("tags") ** 2 + 1).normalized()
    kernel += gk.SubsetTree().on("tree") * gk.Polynomial().on("row") + gk.Subsets().on("set")
    items = [
        {"text": "é good", "tags": ["a", b"\xff"], "tree": as_tree("(S (N a))"), "row": ROWS[0], "set": {1, 2}},
        {"text": "bad", "tags": ("a", ("b", 1)), "tree": "(S (V b))", "row": csr_array(ROWS[1:]), "set": {2}},
    ]
    reading = {"column": ["text", "tags"], "case": "upper", "width": 200, "keep_unicode": True}
    added = (
        {"multilabel": True, "calibration": [[1, 0], [2, -0.5], [0.25, 3]], "reading": reading} if format > 1 else {}
    )
    return Model(kernel, items, [[1, -0.5, 0], [0.1, 2, 3]], [0, 1, -1], ["x", "y", "z"], **added)


def assert_same(loaded, model):
    assert loaded.kernel == model.kernel
    assert loaded._prepared.encoded.fingerprint() == model._prepared.encoded.fingerprint()
    assert (loaded.reading, loaded.multilabel) == (model.reading, model.multilabel)
    for part in ("weights", "bias", "classes", "calibration"):
        np.testing.assert_array_equal(getattr(loaded, part), getattr(model, part), strict=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.model"


def saved(path, kernel=None, items=TEXTS, **others):
    model = Model(kernel or gk.Substring(2), items, [0.1, -1 / 3], 0.7, **others)
    model.save(path)
    return model


def rewritten(path, old, new):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    assert old.encode() in members["model.json"]
    members["model.json"] = members["model.json"].replace(old.encode(), new.encode())
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


@pytest.mark.parametrize("name", KERNELS)
def test_every_kernel_returns(name, path):
    items = ROWS if name == "polynomial" else ["(S a)", "(S (N b))"] if "tree" in name else TEXTS
    model = saved(path, KERNELS[name](**{"alphabet": "ACGT"} if name == "mismatch" else {}), items)
    assert_same(load(path), model)


@pytest.mark.parametrize(
    "kernel",
    [
        gk.Subsequence((2, 4), decay=1, match_decay=0.3, normalize=False),
        gk.Subsequence({2: 0.5, 3: 1}, similarity=SOFT),
        gk.Subsequence(similarity=gk.Similarity.from_vectors({"A": [1, 2, 3], 7: [0.1, 0.7, 0.3]})),
        gk.Subsequence(similarity=gk.Similarity.from_scores("BLOSUM62")),
        gk.Subsequence(similarity=gk.Similarity.of_fields([1, 2])),
        gk.Subsequence(max_gaps=1, match_weights={"A": 0.5, (1, b"x"): 0.25}, gap_weights={"C": 0.5}),
        gk.LocalAlignment(("ACGT", 3 * np.eye(4) - 1), log=False),
        gk.LSGKM(6, informative=4, estimate=None, center=(50, 20), unknown="A").rbf(2),
        gk.Mismatch(alphabet=list("ACGT")).tanimoto(),
        gk.Subsets(tokenizer=None, ignore_case=True).on(slice(1, None, 2)),
        (2 * gk.Substring(tokenizer="smiles") + gk.Subsequence() ** 2 / 3 + 1).normalized(),
    ],
    ids=repr,
)
def test_parameters_and_the_algebra_return(kernel, path):
    model = saved(path, kernel)
    assert_same(load(path), model)


@pytest.mark.parametrize(
    ("kernel", "items"),
    [
        (gk.Substring(), ['\0"\n\\ é😀', "\ud83d\ude00"]),
        (gk.Substring(), [b"\0\xff", bytearray(b"ab")]),
        (gk.Substring(), [["a", 2**70, b"c", ("d", np.int8(1))], (np.str_("e"),)]),
        (gk.Substring(), [np.array([1, 2], ">u2"), pd.Series([3])]),
        (gk.Substring(), np.array([[1, 2], [3, 4]])),
        (gk.Substring(), np.array([["a", "bc"], ["d", "e"]])),
        (gk.Substring(), np.array(TEXTS)),
        (gk.Substring(), [Seq("ACGT"), SeqRecord(Seq("TT"))]),
        (gk.Subsets(), [{"a", 1}, frozenset({("b", 2)})]),
        (gk.SubsetTree(), [deep_tree(5000), nltk.Tree.fromstring("(S (N a) b)")]),
        (gk.Polynomial(), csr_array(ROWS)),
        (gk.Polynomial(), [[1, 2.5], np.float32([0.1, 2])]),
        (gk.Polynomial(), pd.DataFrame(ROWS, columns=["u", "v"])),
        (gk.Substring().on("text"), pd.DataFrame(FRAME, index=[5, 3])),
        (gk.Substring().on("text"), pl.DataFrame(FRAME, strict=False)),
        (gk.Substring().on("text") + gk.Substring().on(0), [Row(text, date.min) for text in TEXTS]),
        (gk.Substring().on(0) * gk.SubsetTree().on(1), [("ab", nltk.Tree("S", ["a"])), ("cd", ("S", "b"))]),
        (gk.Substring().on(1), np.array([[0.5, "ab"], [None, "cd"]], object)),
    ],
)
def test_items_of_every_type_return(kernel, items, path):
    model = saved(path, kernel, items)
    loaded = load(path)
    assert_same(loaded, model)
    loaded.save(path)
    assert_same(load(path), model)


@pytest.mark.parametrize(
    "classes",
    [["a", "b"], ["a", "a\0"], [b"\0", b""], [0, 1], [False, True], [0.5, 1.5], [1, "a"], np.array(["a", "b"], object)],
)
def test_classes_keep_their_type(classes, path):
    model = saved(path, classes=classes)
    assert_same(load(path), model)


def test_the_deepest_kernel_returns(path):
    model = saved(path, sum(gk.Substring(1 + term) for term in range(MOST_DEPTH)))
    assert load(path).kernel == model.kernel


def test_a_file_holds_neither_unread_fields_nor_options_nor_the_time(path):
    records = [{"text": text, "owner": "a secret"} for text in TEXTS]
    saved(path, gk.Substring().on("text").with_options(n_jobs=3), records)
    first, loaded = path.read_bytes(), load(path)
    assert loaded.items == [{"text": text} for text in TEXTS] and loaded.kernel == gk.Substring().on("text")
    assert {member.date_time[0] for member in zipfile.ZipFile(path).infolist()} == {1980}
    loaded.save(path)
    assert path.read_bytes() == first


@pytest.mark.parametrize(
    ("kernel", "record"),
    [
        (gk.Substring(2).on(0), lambda text: (text, "SECRET")),
        (gk.Substring(2).on(-1), lambda text: ["SECRET", text]),
        (gk.Substring(2).on("text"), lambda text: Row(text, "SECRET")),
        (gk.Substring(2).on("a").on("b"), lambda text: {"b": {"a": text, "c": "SECRET"}, "d": "SECRET"}),
        (
            gk.Substring(2).on("a").on(0) * gk.Subsets().on("b").on(0),
            lambda text: [{"a": text, "b": "x", "c": "SECRET"}],
        ),
        (gk.Substring(2).on(slice(6, None)), lambda text: f"SECRET{text}"),
        (gk.Substring(2).on(slice(None, -6)), lambda text: f"{text}SECRET".encode()),
        (gk.Substring(1).on(slice(1, 3)), lambda text: ["SECRET", text, "x", "SECRET"]),
        (gk.Substring(1).on(slice(2)), lambda text: np.array([text, "x", "SECRET"])),
        (gk.Substring(2).on("a").on(1).on(slice(1, 3)), lambda text: ("SECRET", "SECRET", {"a": text, "b": "SECRET"})),
    ],
    ids=lambda value: "" if callable(value) else None,
)
def test_a_file_holds_only_what_the_kernel_reads(kernel, record, path):
    items = list(map(record, TEXTS))
    for kernel, items in [(kernel, items), (kernel.on("row"), pd.DataFrame({"row": items, "owner": "SECRET"}))]:  # noqa: B020
        model = saved(path, kernel, items)
        assert b"SECRET" not in zipfile.ZipFile(path).read("model.json")
        assert_same(load(path), model)


@pytest.mark.parametrize("table", [np.array, csr_array])
def test_a_file_holds_only_the_numbers_that_the_kernel_reads(table, path):
    model = saved(path, gk.Polynomial().on(slice(1, 3)), table([[123.456, 1, 0], [123.456, 2, 3]]))
    assert np.float64(123.456).tobytes() not in zipfile.ZipFile(path).read("numbers.bin")
    assert_same(load(path), model)
    assert_same(*(each.replace(weights=[0, 1]).pruned() for each in (load(path), model)))
    load(path).save(path)
    assert_same(load(path), model)


def test_a_sliced_item_keeps_its_length_in_the_file_as_format_1_has_it(path):
    saved(path, gk.Substring(1).on(slice(1, 3)), ["abcd", "efghi"])
    assert load(path).items == [" bc ", " fg  "]


def test_loading_has_the_limit_on_expansion_which_no_saved_model_meets(path, seams):
    seams.set(ALWAYS_UNPACKED=0)
    model = Model(gk.Substring(), ["a"], np.zeros((1, 10**6)))
    model.save(path)
    assert_same(load(path), model)
    saved(path)
    description = zipfile.ZipFile(path).read("model.json")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("model.json", description)
        archive.writestr("numbers.bin", bytes(10**7))
    for content in (path.read_bytes(), gzip.compress(b"svm_type c_svc" + b"\n" * 10**7)):
        path.write_bytes(content)
        with pytest.raises(ReadError, match="more than 500 times"):
            load(path)


@pytest.mark.parametrize("format", PINNED)
def test_each_format_still_opens_and_is_still_written(format, path):
    model, loaded = pinned_model(format), load(PINNED[format])
    assert_same(loaded, model)
    model.save(path)
    for member in ("model.json", "numbers.bin"):
        assert zipfile.ZipFile(path).read(member) == zipfile.ZipFile(PINNED[format]).read(member)


def test_functions_are_passed_again(path):
    def pairs(text):
        return [text[i : i + 2] for i in range(0, len(text), 2)]

    model = saved(path, gk.Substring(tokenizer=pairs) + gk.Subsets(tokenizer=pairs))
    assert_same(load(path, tokenizer=pairs), model)
    with pytest.raises(TypeError, match=r"call gapkernel.load\(path, tokenizer=pairs\)"):
        load(path)
    with pytest.raises(ValueError, match=r"splits the model's items otherwise .* which was pairs"):
        load(path, tokenizer=list)
    with pytest.raises(TypeError, match="leave out function="):
        load(path, tokenizer=pairs, function=Counter)

    def same(s, t):
        return float(s == t)

    model = saved(path, gk.Features(Counter) + gk.Pairwise(same))
    with pytest.raises(TypeError, match=r"function=\[Counter, same\]"):
        load(path, function=Counter)
    assert load(path, function=[Counter, same]).scores(TEXTS).tolist() == model.scores(TEXTS).tolist()


def test_what_cannot_be_saved_leaves_the_old_file(path):
    class Own(gk.Substring):
        pass

    model = saved(path)
    with pytest.raises(TypeError, match="Own is not one of gapkernel's kernels"):
        saved(path, Own())
    with pytest.raises(TypeError, match="another type in place of Row"):
        saved(path, gk.Features(lambda row: Counter(row.text)), [Row(text, 1) for text in TEXTS])
    with pytest.raises(TypeError, match="cannot hold a value of type date"):
        saved(path, classes=[date.min, date.max])
    assert_same(load(path), model)
    assert list(path.parent.iterdir()) == [path]


def test_every_cut_and_every_damaged_byte_is_an_error_or_harmless(path):
    model = saved(path)
    whole = path.read_bytes()
    for size in range(1, len(whole)):
        path.write_bytes(whole[:size])
        with pytest.raises(ReadError, match="cut off"):
            load(path)
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            loaded = load(path)
        except ReadError:
            continue
        assert_same(loaded, model)  # the byte was one that zip does not need, such as a date


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"gapkernel_model":1', '"gapkernel_model":3', "format 3, and this release reads up to 2; upgrade"),
        ('"Substring"', '"Superstring"', "the kernel 'Superstring', which this release does not know; upgrade"),
        ('"Substring"', '"builtins.print"', "does not know"),
        ('"length"', '"breadth"', "Substring's parameter 'breadth'"),
        ('{"array"', '{"tensor"', "a value of type 'tensor'"),
        ('"gapkernel_model"', '"other"', "not a gapkernel model"),
        ('"length":2', '"length":-2', "damaged"),
        ('"<f8"', '"|O"', "damaged"),
        ("[2]", "[200]", "damaged"),
        ('"bias":0.7', '"bias":{"array":["<f8",[],0]}', "more numbers than it holds"),
        ('"ACGT",', "", "damaged .*weights must have a row for each item"),
        ('"weights"', '"wights"', "damaged"),
    ],
)
def test_newer_and_inconsistent_files(old, new, message, path):
    saved(path)
    with pytest.raises(ReadError, match=message):
        load(rewritten(path, old, new))


def test_foreign_files_are_refused_and_a_pickle_is_not_run(path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (path.with_name("touched"),)

    np.savez(path.with_suffix(".npz"), weights=[1])
    for content, message in [
        (b"", "it is empty"),
        (json.dumps({"weights": [1]}).encode(), "neither a gapkernel model nor one of LS-GKM's"),
        (pickle.dumps(Touch()), "looks like a pickle"),
        (gzip.compress(b">x\nACGT\n"), "neither a gapkernel model"),
        (path.with_suffix(".npz").read_bytes(), "a zip archive, but not a gapkernel model"),
    ]:
        path.write_bytes(content)
        with pytest.raises(ReadError, match=f"m.model: .*{message}"):
            load(path)
    assert not path.with_name("touched").exists()
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))
