"""Batches take memory that does not grow with the file, and input past a limit is refused before it is parsed."""

import io
import sys
import tracemalloc
from types import SimpleNamespace

import pytest

import gapkernel as gk
from gapkernel.formats import ReadError, read_batches
from tests.formats.samples import PACKERS, conllu, parquet, with_sheet_edited, xlsx, zipped

BASES = "ACGT" * 1000
REPEATED = {
    "txt": ("", f"{BASES}\n"),
    "csv": ("id,text\n", f"a,{BASES}\n"),
    "tsv": ("id\ttext\n", f"a\t{BASES}\n"),
    "jsonl": ("", f'{{"text": "{BASES}"}}\n'),
    "fasta": ("", f">a\n{BASES}\n"),
    "fastq": ("", f"@a\n{BASES}\n+\n{BASES}\n"),
    "smi": ("", f"{'C' * 4000} a\n"),
    "ft": ("", f"__label__a {BASES}\n"),
    "ptb": ("", f"(a\n{BASES})\n"),
    "klp": ("", f"1 |BT| (a {BASES}) |ET|\n"),
    "conllu": ("", conllu((1, BASES, 0)) + "\n"),
    "iob": ("", f"{BASES} O\n\n"),
}


@pytest.mark.parametrize("name", [*REPEATED, "fasta.gz"])
def test_batches_of_a_larger_file_take_no_more_memory(write, seams, name):
    def peak(count):
        start, record = REPEATED[name.removesuffix(".gz")]
        path = write(f"a.{name}", (PACKERS["gz"] if ".gz" in name else bytes)((start + record * count).encode()))
        tracemalloc.start()
        try:
            assert sum(map(len, read_batches(path, size=10))) == count
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    seams.set(BLOCK=2**14)
    peak(1)  # loads the parser
    assert peak(1550) - peak(50) < 1500 * len(BASES) / 20


def test_a_batch_of_long_items_ends_early(write, seams):
    seams.set(BATCH_BYTES=10_000)
    assert list(map(len, read_batches(write("a.txt", f"{BASES}\n" * 7)))) == [3, 3, 1]


def test_a_late_fault_is_named_by_its_line(write):
    for name, content, fault in [
        ("a.txt", b"a\n" * 200_000 + b"\xff", "line 200001 is not utf-8"),
        ("a.ptb", f"(a\n{BASES})\n" * 200 + "(a))", "line 401, column 4"),
    ]:
        batches = read_batches(write(name, content), size=100)
        assert len(next(batches)) == 100
        with pytest.raises(ReadError, match=fault):
            list(batches)


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst", "zip"])
def test_a_file_that_expands_too_far_is_refused_before_its_first_record(write, monkeypatch, seams, ending):
    seams.set(ALWAYS_UNPACKED=10**6)
    text = b"a" * 999_999 + b"\n"
    data = zipped({"a.txt": text * 2}) if ending == "zip" else PACKERS[ending](text * 2)
    with pytest.raises(ReadError, match=r"more than 500 times.*unpack it first"):
        next(read_batches(write(f"a.txt.{ending}", data), size=1))
    assert len(gk.read(write("a.txt", text * 2))) == 2
    monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=io.BytesIO(data)))
    with pytest.raises(ReadError, match="more than 500 times"):
        gk.read("-", format=f"lines.{ending}")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xlsx", lambda: zipped({"xl/sharedStrings.xml": b" " * 40_000_000}), "more than 500 times"),
        ("a.xlsx", lambda: with_sheet_edited(xlsx(["text"], ["a"]), b'<row r="2"', b'<row r="2000000000"'), "rows"),
        ("a.parquet", lambda: parquet(text=["a" * 10_000] * 4000), "more than 500 times"),
    ],
)
def test_a_small_table_cannot_stand_for_a_huge_one(read, name, content, message):
    with pytest.raises(ReadError, match=f"{message}.*as CSV"):
        read(name, content())


@pytest.mark.parametrize(
    ("limit", "name", "content", "message"),
    [
        ("LONGEST_LINE", "a.txt", "a" * 2000, "a line is longer than the limit"),
        ("LARGEST_WHOLE", "a.json", f'["{"a" * 2000}"]', "save it as JSON Lines"),
        ("LARGEST_WHOLE", "a.json.gz", PACKERS["gz"](b" " * 2000), "save it as JSON Lines"),
        ("LARGEST_WHOLE", "a.xlsx", xlsx(["text"]), "save the sheet as CSV"),
        ("LARGEST_WHOLE", "a.parquet.gz", PACKERS["gz"](b" " * 2000), "not compressed"),
        ("MOST_CELLS", "a.xlsx", xlsx(["text"], {"A": "a", "XFD": "b"}), "1,000 cells"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value[:24],
)
def test_each_limit_is_named(read, seams, limit, name, content, message):
    seams.replace(limit, 1000)
    with pytest.raises(ReadError, match=message):
        read(name, content)


def test_records_that_do_not_fit_can_be_chosen_or_taken_in_batches(write, seams):
    seams.set(ALWAYS_FITS=0, available_memory=lambda: 10_000)
    text = f"id,text\nb,{BASES}\n" + f"a,{BASES}\n" * 99
    for path in (write("a.csv", text), write("a.csv.gz", PACKERS["gz"](text.encode()))):
        with pytest.raises(MemoryError, match=r"10 kB of memory.*where=.*read_batches"):
            gk.read(path)
        assert len(gk.read(path, where={"id": "b"})) == 1
        assert sum(map(len, read_batches(path))) == 100
    with pytest.raises(MemoryError):  # by its size alone, or this would be a ReadError
        gk.read(write("a.fa", b"\xff" * 20_000))
