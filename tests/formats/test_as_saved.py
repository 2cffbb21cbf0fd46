"""A file that has only one possible reading is read, and what a command needs beside the items comes with them."""

import bz2
import csv
import gzip
import io
import json
import lzma

import pandas as pd
import pytest
from Bio import bgzf
from hypothesis import given
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.formats import ReadError, read_batches
from tests.formats.samples import PACKERS, conllu, parquet, with_sheet_edited, xlsx, zipped

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

ITEMS, LABELS = ["warm, quiet room", "cold"], ["good", "bad"]
SEMICOLONS = "text;label\nwarm, quiet room;good\ncold;bad\n"
COMMAS = 'text,label\n"warm, quiet room",good\ncold,bad\n'
TABS = SEMICOLONS.replace(";", "\t")
ROWS = [["text", "label"], *map(list, zip(ITEMS, LABELS, strict=True))]
ARRAY = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
FIRST, SECOND = b">a\nACGT\n", b">b\nTTGA\n"

ONE_READING = {
    "semicolons.csv": SEMICOLONS,
    "bars.csv": SEMICOLONS.replace(";", "|"),
    "tabs.csv": TABS,
    "commas.tsv": COMMAS,
    "declared.csv": f"sep=;\n{SEMICOLONS}",
    "declared and saved again.csv": f'"sep=;"\r\n{SEMICOLONS}',
    "title.csv": f"Visitors' book, May\n\n{SEMICOLONS}",
    "title of two cells.csv": f"Visitors' book, May\n,\n{COMMAS}",
    "comments.tsv": f"# exported\tin\tMay\n{TABS}",
    "joined.csv": 'text,label\n"warm, quiet room",good\n\ufefftext,label\ncold,bad\n',
    "from Excel.tsv": COMMAS.replace(",good", "\tgood").replace(",bad", "\tbad").replace(",label", "\tlabel"),
    "from R.tsv": '"text"\t"label"\n"warm, quiet room"\t"good"\n"cold"\t"bad"\n',
    "title.xlsx": xlsx(["Visitors' book"], [], *ROWS[:2], ROWS[0], ROWS[2]),
    "workbook.csv": xlsx(*ROWS),
    "workbook.zip": xlsx(*ROWS),
    "parquet.dat": parquet(text=ITEMS, label=LABELS),
    "archive.dat": zipped({"a.csv": COMMAS}),
    "array.jsonl": json.dumps(ARRAY),
    "indented.jsonl": json.dumps({"results": ARRAY}, indent=1),
    **{f"packed by {end}.csv": pack(COMMAS.encode()) for end, pack in PACKERS.items()},
    **{f"unpacked.csv.{end}": COMMAS for end in [*PACKERS, "zip"]},
}


@pytest.mark.parametrize("name", ONE_READING)
def test_a_table_with_one_reading_is_read(read, name):
    records = read(name, ONE_READING[name])
    assert (records.items, records.labels) == (ITEMS, LABELS)


def test_a_mark_in_a_text_makes_no_header(read):
    with pytest.raises(ReadError, match="only 'body'"):
        read("a.csv", "body\ntext; call me\nfine\n")


def test_other_files_with_one_reading_are_read(read):
    assert read("a.csv", "cold;bad\n", header=False, column=1, label=2).labels == ["bad"]
    assert read("a.csv", "cold;bad\n", header=False).items == ["cold;bad"]
    assert read("a.fa", "@a\nAC\n+\nII\n").items == read("a.fq", ">a\nAC\n").items == ["AC"]
    assert read("a.fa", ">a\n   1 acgtacgtac gt\n  13 aa 14\n").items == ["acgtacgtacgtaa"]
    assert read("a.csv", "SMILES,label\n CCO ,1\n").items == ["CCO"]
    assert read("mail", {"1.txt": "> quoted", "2.txt": "plain"}).items == ["> quoted", "plain"]


@given(st.lists(st.text('a ,"\t\n', min_size=1, max_size=6).filter(str.strip), min_size=1, max_size=4))
def test_tabs_are_read_as_pandas_wrote_them(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "pandas.tsv"
    pd.DataFrame({"text": texts, "label": 1}).to_csv(path, sep="\t", index=False)
    try:
        assert gk.read(path).items == texts
    except ReadError as error:  # each line of some cell has as many tabs as a row
        assert "may join lines" in str(error) and any("\t" in text and "\n" in text for text in texts)


@pytest.mark.parametrize("texts", [['"Hello"', "a"], ['"Well', 'a "b" c'], ["a, b", '"Well, no"'], ['"Well', '"No']])
def test_quotation_marks_that_no_program_added_are_kept(read, texts):
    assert read("a.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts)).items == texts


def test_a_long_cell_leaves_the_csv_module_as_it_was(read):
    limit = csv.field_size_limit(1000)
    try:
        assert read("a.csv", f'text\n"{"a" * 200_000}"\n').items == ["a" * 200_000]
    finally:
        assert csv.field_size_limit(limit) == 1000


def bgzipped(*blocks):
    writer = bgzf.BgzfWriter(fileobj=(file := io.BytesIO()))
    file.close = lambda: None
    for block in blocks:
        writer.write(block)
        writer.flush()
    writer.close()
    return file.getvalue()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress], ids=["gz", "bz2", "xz"])
def test_every_stream_of_an_archive_is_read_or_it_is_refused(read, seams, pack):
    seams.set(BLOCK=2**12)
    first, second = pack(FIRST), pack(SECOND)
    for padding in (b"", b"\0" * 4, b"\0" * 2**15):
        assert read("a.fa", first + padding + second + padding).ids == ["a", "b"]
    for place in range(len(second)):
        for damaged in (second[: place + 1][: len(second) - 1], second[:place] + b"?" + second[place + 1 :]):
            try:
                assert read("a.fa", first + damaged).items == ["ACGT", "TTGA"]  # a date may change, for one
            except ReadError as error:
                assert "cut off or damaged" in str(error)


def test_a_bgzip_file_that_is_cut_between_blocks_is_refused(read):
    for padding in (b"", b"\0" * 2**19):
        assert read("a.fa.gz", bgzipped(FIRST, SECOND) + padding).ids == ["a", "b"]
    with pytest.raises(ReadError, match="last block is missing"):
        read("a.fa.gz", bgzipped(FIRST)[:-28])


@pytest.mark.parametrize("comment", ["# global.columns = ", "#global.columns="])
def test_conllu_plus_names_its_own_columns(read, comment):
    text = f"{comment}ID FORM UPOS HEAD PARSEME:MWE\n1\tDer\tDET\t2\t*\n2\tHund\tNOUN\t0\t1\n\n1\tJa\tX\t0\t*\n"
    assert list(map(str, read("a.conllu", text))) == ["(Hund Der)", "(Ja)"]
    assert read("a.conllu", text, column="parseme:mwe", shape="sequence").items == [["*", "1"], ["*"]]
    with pytest.raises(ReadError, match="no column named 'lemma', only 'id', 'form', 'upos'"):
        read("a.conllu", text, column="lemma")


def test_a_formula_that_was_never_computed_is_refused(read):
    def saved(*values):
        workbook = xlsx(["text", "label", "note"], *(["a", f"={row}+1", "=9"] for row in range(len(values))))
        for row, value in enumerate(values):
            workbook = with_sheet_edited(workbook, b"%d+1</f>" % row, b"%d+1</f><v>%d</v>" % (row, value))
        return workbook

    with pytest.raises(ReadError, match="formula in row 2 was never computed"):
        read("a.xlsx", saved(0, 0))  # as XlsxWriter saves it
    assert read("a.xlsx", saved(0, 2)).labels == ["0", "2"]
    assert read("a.xlsx", saved(0, 0), label="text").items == ["a", "a"]


@pytest.mark.parametrize(("extension", "line"), [("txt", "a"), ("jsonl", '"a"'), ("smi", "C"), ("ft", "__label__x a")])
def test_an_id_leads_back_to_its_line(read, extension, line):
    assert read(f"a.{extension}", f"title\n{line}\n\n{line}\n", skip=1).ids == ["2", "4"]


def test_lists_of_labels_are_handed_over_whole(read):
    labels = [["a b", 2], [], "c", None, {"x": True, "y": 0.0, "z": 1, "tone": "good"}, False]
    records = read("a.jsonl", "".join(json.dumps({"text": "t", "y": y}) + "\n" for y in labels), label="y")
    assert records.label_lists == [["a b", "2"], [], ["c"], None, ["x", "z", "tone=good"], ["false"]]
    assert records.labels[:4] == ['["a b", 2]', "[]", "c", ""]
    assert read("a.ft", "__label__a __label__b t\n__label__a t\nt\n").label_lists == [["a", "b"], ["a"], None]
    assert read("a.parquet", parquet(text=["t"], label=[["a", "b"]])).label_lists == [["a", "b"]]
    assert read("a.csv", "text,label\nt,a b\n").label_lists is None


KEPT = {
    "a.csv": "text,Site\na,x\nb,\n",
    "a.xlsx": xlsx(["text", "Site"], ["a", "x"], ["b"]),
    "a.parquet": parquet(text=["a", "b"], site=["x", None]),
    "a.jsonl": '{"text": "a", "site": "x"}\n{"text": "b"}\n',
    "a.fa": ">1 site=x\nAC\n>2\nGT\n",
    "a.smi": "smiles\tname\tsite\nC\ta\tx\nN\tb\t\n",
    "a.conllu": f"# site = x\n{conllu((1, 'a', 0))}\n{conllu((1, 'b', 0))}",
}


@pytest.mark.parametrize("name", KEPT)
def test_further_columns_are_kept(write, name):
    path = write(f"folder/top/{name}", KEPT[name])
    assert gk.read(path, keep="site").columns == {"site": ["x", ""]}
    assert [batch.columns for batch in read_batches(path, size=1, keep=["site"])] == [{"site": ["x"]}, {"site": [""]}]
    assert gk.read(path.parents[1], keep=["folder", "site"]).columns == {"folder": ["top"] * 2, "site": ["x", ""]}
    with pytest.raises(ReadError, match=r"'place'.*keep=$"):
        gk.read(path, keep="place")


def test_what_a_model_remembers_applies_where_a_file_has_such_a_thing(write):
    def read(name, content, **arguments):
        (batch,) = read_batches(write(name, content), remembered={"column": "clean", "label": "y"}, **arguments)
        return batch.items, batch.labels

    assert read("a.csv", "text,clean,y\na,b,1\n") == read("a.jsonl", '{"clean": "b", "y": 1}') == (["b"], ["1"])
    assert read("a.csv", "text,clean,label\na,b,1\n", column="text") == (["a"], None)
    for name, content in {"a.txt": "C\n", "a.fa": ">1\nC\n", "a.smi": "C x\n", "a.jsonl": '"C"\n'}.items():
        assert read(name, content) == (["C"], None)
    with pytest.raises(ReadError, match="no column named 'clean'"):
        read("a.csv", "text\na\n")
