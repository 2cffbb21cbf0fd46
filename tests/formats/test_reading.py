import gzip
import io
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

import gapkernel as gk
from gapkernel.encoding.trees import as_tree
from gapkernel.formats import ReadError, Records
from tests.formats.samples import conllu

TEXTS = Records(['say "hi", café', "NA"], ["a", "007"], ["x", "NA"])
BASES = Records(["ACGTac", "GG"], ["a", "b"], ["1", "0"])
TREES = [as_tree("(S (N cats) (V purr))"), as_tree("(N dogs)")]
SAMPLES = {
    "txt": ('say "hi", café\nNA\n', Records(TEXTS.items, ["1", "2"])),
    "csv": ('id,label,text\na,x,"say ""hi"", café"\n007,NA,NA\n', TEXTS),
    "tsv": ('id\tlabel\ttext\na\tx\tsay "hi", café\n007\tNA\tNA\n', TEXTS),
    "jsonl": ('{"id":"a","label":"x","text":"say \\"hi\\", café"}\n{"id":"007","label":"NA","text":"NA"}\n', TEXTS),
    "fasta": (">a café label=1\nACGT\nac\n>b label=0\nGG\n", BASES),
    "fastq": ("@a label=1\nACGT\nac\n+\n@III\n@I\n@b label=0\nGG\n+b label=0\nII\n", BASES),
    "json": ('[{"id":"a","label":"x","text":"say \\"hi\\", café"},\n{"id":"007","label":"NA","text":"NA"}]\n', TEXTS),
    "smi": ("smiles\tname\nCCO\tcafé au lait\nCN\t007\n", Records(["CCO", "CN"], ["café au lait", "007"])),
    "ft": ('__label__x say "hi", café\n__label__NA NA\n', Records(TEXTS.items, ["1", "2"], TEXTS.labels)),
    "klp": ("1 |BT| (S (N cats) (V purr)) |ET|\n-1 |BT| (N dogs) |ET|\n", Records(TREES, ["1", "2"], ["1", "-1"])),
    "conll": ("a DT\ncafé NN\n\ngo VB\n", Records([["a", "café"], ["go"]], ["1", "2"])),
    "ptb": ("( (S (N cats)\n  (V purr)))\n(N dogs)\n", Records(TREES, ["1", "2"])),
    "conllu": (
        "# sent_id = a\n" + conllu((1, "Cats", 2), (2, "purr", 0)) + "\n" + conllu((1, "Go", 0)),
        Records([as_tree("(purr Cats)"), as_tree("(Go)")], ["a", "2"]),
    ),
}
SAVED = {
    "plain": lambda text: text.encode(),
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "blank rows around": lambda text: f"\n \n{text}\n\n".encode(),
}


def on_lines(records, extension, lines):
    """Where each record is a line and has no id of its own, its id is the number of that line."""
    return replace(records, ids=list(map(str, lines))) if extension in ("txt", "ft", "klp") else records


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("extension", SAMPLES)
def test_how_a_file_was_saved_changes_nothing(read, extension, saved):
    text, expected = SAMPLES[extension]
    data = SAVED[saved](text)
    expected = on_lines(expected, extension, [3, 4]) if saved == "blank rows around" else expected
    assert read(f"a.{extension}", data) == expected
    assert read(f"A.{extension.upper()}.GZ", gzip.compress(data), encoding="utf-8") == expected


@pytest.mark.parametrize("extension", SAMPLES)
def test_other_encodings_titles_and_empty_files(read, extension):
    text, expected = SAMPLES[extension]
    records = read(f"a.{extension}", f'A "title\n\n{text}'.encode("utf-16"), encoding="utf-16", skip=1)
    assert records == on_lines(expected, extension, [3, 4])
    assert len(read(f"a.{extension}", "")) == 0


@pytest.mark.parametrize("extension", ["txt", "csv", "tsv", "jsonl", "fasta", "ptb"])
def test_blank_rows_between_records_change_nothing(read, extension):
    text, expected = SAMPLES[extension]
    blank = {"csv": ",,\n", "tsv": "\t\t\n"}.get(extension, "")
    assert read(f"a.{extension}", text.replace("\n", f"\n\n{blank}")) == on_lines(expected, extension, [1, 3])


def test_standard_input(monkeypatch):
    for data, format, items in [(b"a\nb\n", None, ["a", "b"]), (gzip.compress(b">x\nAC\n"), "fasta.gz", ["AC"])]:
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data)))
        assert gk.read("-", format=format).items == items


@pytest.mark.parametrize(
    ("name", "content", "arguments", "items", "labels"),
    [
        ("a.csv", " Message ,KIND\nhi,x\n", {"column": "message", "label": "Kind"}, ["hi"], ["x"]),
        ("a.csv", "Text,text\na,b\n", {"column": "text"}, ["b"], None),
        ("a.csv", '"a, b",c\n1,2\n', {"column": "a, b"}, ["1"], None),
        ("a.csv", '"two\nlines",text\n1,2\n', {}, ["2"], None),
        ("a.csv", 'label, text\nx, "a, b"\n', {}, ["a, b"], ["x"]),
        ("a.csv", "label,text\nx, a \ny,\n", {}, [" a ", ""], ["x", "y"]),
        ("a.csv", 'text\n""\n\ntext\n', {}, ["", "text"], None),
        ("a.csv", 'text\r\n"a\r\nb"\r\n"c\rd"', {}, ["a\nb", "c\rd"], None),
        ("a.csv", "text\n" + "a" * 200_000, {}, ["a" * 200_000], None),
        ("a.csv", "label;SMILES;\nx;C,C;\n", {"delimiter": ";"}, ["C,C"], ["x"]),
        ("a.tsv", 'text\tlabel\n"a\tb"\tx\n', {"format": "csv", "delimiter": "tab"}, ["a\tb"], ["x"]),
        ("a.tsv", "x\thi\ny\tho\n", {"header": False, "column": 2, "label": 1}, ["hi", "ho"], ["x", "y"]),
        ("a.txt", "a\x0cb\u2028c\x85\n", {}, ["a\x0cb\u2028c\x85"], None),
        ("a.txt", "\ufeffa\0\n\ufeffb\n", {}, ["a\0", "b"], None),
        ("a.txt", "text\ntree, text\n", {}, ["text", "tree, text"], None),
        ("a.txt", "Call me, or text, please.\n", {}, ["Call me, or text, please."], None),
        ("a.txt", ">quoted\n", {"format": "lines"}, [">quoted"], None),
        ("a.nu", ">x\r\nAC GT\r\nA\r\n>empty\r\n", {}, ["ACGTA", ""], None),
        ("a.fa", ">x split=train\nAC\n", {"label": "split"}, ["AC"], ["train"]),
        ("a.jsonl", '"a b"\n["a", 7]\n', {}, ["a b", ["a", 7]], None),
        ("a.jsonl", '{"Tokens": ["a"], "label": 1.5}\n{"tokens": []}\n', {}, [["a"], []], ["1.5", ""]),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_items_are_read_as_written(read, name, content, arguments, items, labels):
    records = read(name, content, **arguments)
    assert (records.items, records.labels) == (items, labels)


@pytest.mark.parametrize(
    ("name", "content", "arguments", "message"),
    [
        ("a.csv", "text\nok\ncafé\n".encode("cp1252"), {}, "line 3 is not utf-8.*encoding='cp1252'"),
        ("a.csv", "text\n".encode("utf-16"), {}, "encoding='utf-16'"),
        ("a.txt", "a\nb\n".encode("utf-16-le"), {}, "zero bytes.*encoding='utf-16'"),
        ("a.csv", "text\r\na".encode("utf-16"), {"encoding": "latin-1"}, "zero bytes.*encoding='utf-16'"),
        ("a.xlsx", b"PK\x03\x04\xff", {}, "not a whole zip file"),
        ("a.txt", 'id,"Text"\n1,a\n', {}, "format='csv', or format='lines'"),
        ("a.jsonl", "[" * 100_000, {}, "line 1"),
        ("a.fa", ">x\nAC;comment\nGT\n", {}, "holds a ';'"),
        ("a.csv", "text\n", {"encoding": "ansii"}, "no encoding 'ansii'"),
        ("a.csv", "id;body\n1;a\n", {}, "only 'id', 'body'; choose one with column="),
        ("a.csv", "Export\nid,body\n1,a\n", {}, "skip=1 if it is a title"),
        ("a.csv", "v1,v2\nx,a\n", {"column": "v3"}, "no column named 'v3', only 'v1', 'v2'; choose one with column="),
        ("a.csv", "first item\nsecond item\n", {}, "header=False"),
        ("a.csv", "a,b\n", {"header": False}, "numbered 1 to 2"),
        ("a.csv", "text\na\n", {"label": "y"}, "no column named 'y'.*label="),
        ("a.csv", "text,smiles\na,b\n", {}, "'text', 'smiles'; choose one with column="),
        ("a.csv", "text,text\na,b\n", {}, "rename one"),
        ("a.csv", "id,text\n1,a, b\n", {}, "line 2 has 3 cells"),
        ("a.csv", 'id,text\n1,"a\nb"\n2\n', {}, "line 4 has 1 cell "),
        ("a.csv", 'id,text\n1,"a\n2,b\n', {}, "line 2 has a stray or unclosed quotation mark"),
        ("a.txt", ">x\nAC\n", {}, "format='fasta', or format='lines'"),
        ("a.txt", "x\thello\n", {}, "format='tsv', or format='lines'"),
        ("a.txt", "a\n", {"column": "text"}, "lines format has no column"),
        ("a.dat", "a\n", {}, "pass format="),
        ("a.txt", "a\n", {"format": "docx"}, "no format 'docx'"),
        ("a.txt.gz", gzip.compress(b"a\n" * 99, mtime=0)[:-9], {}, "not a whole gzip file"),
        ("a.jsonl", '"a"\n\n{"text": "b",}\n', {}, "line 3 is not JSON"),
        ("a.jsonl", '{"text": null}\n', {}, "line 1: the item is 'null'"),
        ("a.jsonl", '{"text": [{"a": 1}]}\n', {}, "array of objects"),
        ("a.jsonl", '{"text": "a", "y": 1}\n{"text": "b"}\n', {"id": "y"}, "record 2 has no 'y'"),
        ("a.jsonl", '{"text": "a", "y": 1}\n', {"label": "z"}, "no record has 'z', and the first has 'text', 'y'"),
        ("a.fa", "ACGT\n>x\nAC\n", {}, "line 1 is 'ACGT', not a title"),
        ("a.fa", ">x\nAC>y\nGT\n", {}, "holds a '>'"),
        ("a.fq", "@x\nAC\n+\nII\n@y\nAC\n+\nI\n", {}, "record 2 is broken"),
        ("a.ptb", "(a b)\n(c (d e)\n", {}, "line 2, column 1"),
        ("a.conllu", conllu((1, "a", 0), (1, "b", 0)), {}, "sentence 1: .*blank line"),
        ("a.conllu", conllu((1, "a", "_")), {}, "no head"),
        ("a.conllu", conllu((1, "a", 2), (2, "b", 1)), {}, "cycle"),
        ("a.conllu", "not a word\n", {}, "sentence 1"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_fault_gets_one_line_with_its_cause(read, name, content, arguments, message):
    with pytest.raises(ReadError, match=f"{name}: .*{message}") as raised:
        read(name, content, **arguments)
    assert "\n" not in str(raised.value)


def test_doubtful_cells_are_read_with_a_warning(read):
    with pytest.warns(UserWarning, match="unnamed columns is left out of 1 row, first on line 3"):
        assert read("a.csv", "text,,\na,,\nb,c,\n").items == ["a", "b"]
    with pytest.warns(UserWarning, match="a total is left out in 1 row, first on line 3"):
        assert read("a.csv", "id,text,label\na,x,1\nTotal,,1\n").labels == ["1"]
    with pytest.warns(UserWarning, match="a comment is left out in 1 row, first on line 2"):
        assert read("a.csv", "text,label\n# in May\nx,1\n").items == ["x"]


@pytest.mark.parametrize(
    ("words", "tree"),
    [
        ([(1, "open", 0), (2, "file(s)", 1)], ("open", "file(s)")),
        ([("1-2", "don't", "_"), (1, "do", 3), (2, "n't", 3), (3, "go", 0), ("3.1", "it", "_")], ("go", "do", "n't")),
        ([(1, "yes", 0), (2, "no", 0)], ("ROOT", "yes", "no")),
        ([(1, "#", 0), (2, "_", 1), (3, "New York", 1)], ("#", "_", "New York")),
    ],
)
def test_a_sentence_is_the_tree_of_its_words(read, words, tree):
    assert read("a.conllu", conllu(*words)).items == [as_tree(tree)]


def test_a_sentence_can_be_labelled_by_another_column(read):
    records = read("a.conllu", "# genre = news\n" + conllu((1, "Go", 0)), column="LEMMA", label="genre")
    assert (records.items, records.labels) == ([as_tree("(go)")], ["news"])


def test_a_folder_has_an_item_in_each_file(tmp_path):
    files = {"b/1.txt": b"x\r\ny\r\n", "a/deep/2.txt.gz": gzip.compress(b"z"), "a/0": b"", ".git/HEAD": b"\xff"}
    for name, data in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(data)
    assert gk.read(tmp_path) == Records(["", "z", "x\ny"], ["a/0", "a/deep/2.txt.gz", "b/1.txt"], ["a", "a", "b"])
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    with pytest.raises(ReadError, match=r"photo\.png: line 1 is not utf-8"):
        gk.read(tmp_path)
