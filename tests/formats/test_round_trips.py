"""Records that are written in any format, and saved in any way, are read back as they were."""

import csv
import io
import json
import tempfile
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import gapkernel as gk
from gapkernel.encoding.trees import as_tree
from gapkernel.formats import Records, read_batches
from tests.formats.samples import PACKERS, conllu, parquet, xlsx, zipped
from tests.seams import opened

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # random text may look like a comment or a quotation

WORD = st.text("abNA07é猫😀", min_size=1, max_size=4)
LINE = st.text("ab ,;\"'\\#é猫😀\u2028\x85", min_size=1, max_size=12).filter(str.strip)
TEXT = st.text("ab ,;\"'\\#é猫😀\u2028\t\n", max_size=12)
BASES = st.text("ACGTNacgt-*", min_size=1, max_size=30)
MOLECULE = st.lists(st.sampled_from(["C", "Cl", "[nH]", "c1ccccc1", "C(=O)", "C#N"]), min_size=1).map("".join)
PHRASE = st.lists(WORD, min_size=1, max_size=4).map(" ".join)
TREE = st.recursive(
    WORD.map("({})".format), lambda tree: st.builds("({} {} {})".format, WORD, tree, tree), max_leaves=5
)
NAMES = ["id", "label", "text"]


def each(line):
    return lambda rows: "".join(line(*row) for row in rows)


def as_csv(rows):
    csv.writer(file := io.StringIO(), lineterminator="\n").writerows([NAMES, *rows])
    return file.getvalue()


def as_json(orient):
    return lambda rows: pd.DataFrame(rows, columns=NAMES).to_json(orient=orient, force_ascii=False, indent=1)


def as_conllu(id, label, words):
    return f"# sent_id = {id}\n# label = {label}\n{conllu(*((n, word, n - 1) for n, word in enumerate(words, 1)))}\n"


def wrapped(bases):
    return "\n".join(textwrap.wrap(bases, 7))


# By extension and variant: the items, the writer of rows (id, label, item), and the arguments that read them.
FORMATS = {
    "txt": (LINE, each(lambda id, label, item: f"{item}\n"), {"format": "lines"}),
    "csv": (TEXT, as_csv, {}),
    "tsv": (LINE, lambda rows: each(lambda *row: "\t".join(row) + "\n")([NAMES, *rows]), {}),
    "xlsx": (TEXT, lambda rows: xlsx(NAMES, *rows), {}),
    "parquet": (TEXT, lambda rows: parquet(**dict(zip(NAMES, zip(*rows, strict=True), strict=True))), {}),
    "jsonl": (TEXT | st.lists(WORD), each(lambda *row: json.dumps(dict(zip(NAMES, row, strict=True))) + "\n"), {}),
    **{f"{kind}.json": (TEXT, as_json(kind), {}) for kind in ("records", "columns", "index", "split", "table")},
    "fasta": (BASES, each(lambda id, label, item: f">{id} label={label}\n{wrapped(item)}\n"), {}),
    "fastq": (BASES, each(lambda id, label, item: f"@{id} label={label}\n{item}\n+\n{'@' * len(item)}\n"), {}),
    "smi": (MOLECULE, each(lambda id, label, item: f"{item} {id} {label}\n"), {"label": 3}),
    "ft": (PHRASE, each(lambda id, label, item: f"__label__{label} {item}\n"), {}),
    "klp": (TREE.map(as_tree), each(lambda id, label, item: f"{label} |BT| {item} |ET|\n"), {}),
    "ptb": (TREE.map(as_tree), each(lambda id, label, item: str(item).replace(" (", "\n (") + "\n"), {}),
    "conllu": (st.lists(PHRASE, min_size=1), each(as_conllu), {"shape": "sequence"}),
    "iob": (st.lists(WORD, min_size=1), each(lambda id, label, item: "".join(f"{w} O\n" for w in item) + "\n"), {}),
}
WITHOUT_LABELS = {"txt", "ptb", "iob"}
WITHOUT_IDS = {"ft", "klp", *WITHOUT_LABELS}


@pytest.mark.parametrize("extension", FORMATS)
@settings(max_examples=15)
@given(data=st.data())
def test_what_is_written_is_read_back(extension, data):
    items, writer, arguments = FORMATS[extension]
    rows = data.draw(st.lists(st.tuples(WORD, WORD, items), min_size=1, max_size=5))
    content, name = writer(rows), f"a.{extension}"
    if isinstance(content, str):
        arguments = arguments | {"encoding": data.draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))}
        content = content.replace("\n", data.draw(st.sampled_from(["\n", "\r\n"]))).encode(arguments["encoding"])
    if packing := data.draw(st.sampled_from([None, "zip", *PACKERS])):
        content, name = (
            PACKERS[packing](content) if packing in PACKERS else zipped({name: content}),
            f"{name}.{packing}",
        )
    ids, labels, items = map(list, zip(*rows, strict=True))
    ids = [str(number + 1) for number in range(len(rows))] if extension in WITHOUT_IDS else ids

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, name)).write_bytes(content)
        assert gk.read(path, **arguments) == Records(items, ids, None if extension in WITHOUT_LABELS else labels)
        batches = list(read_batches(path, size=2, **arguments))
        assert [(b.start, b.items, b.ids) for b in batches] == [
            (start, items[start : start + 2], ids[start : start + 2]) for start in range(0, len(rows), 2)
        ]
        if extension not in WITHOUT_LABELS:
            kept = [place for place, label in enumerate(labels) if label == labels[-1]]
            chosen = gk.read(path, **arguments, where={arguments.get("label", "label"): labels[-1]})
            assert (chosen.items, chosen.ids) == ([items[place] for place in kept], [ids[place] for place in kept])


@given(st.text("a猫 \r\n", max_size=30), st.sampled_from(["utf-8-sig", "utf-16"]), st.integers(4, 9), st.integers(0, 3))
def test_the_ends_of_blocks_change_nothing(text, encoding, block, skip):
    lines = [line.rstrip("\n") for line in io.StringIO(text, newline=None)][skip:]
    with tempfile.TemporaryDirectory() as folder, opened() as seams:
        seams.set(BLOCK=block)
        (path := Path(folder, "a")).write_bytes(text.encode(encoding))
        records = gk.read(path, format="lines", encoding=encoding, skip=skip)
    assert records.items == [line for line in lines if line.strip()]
