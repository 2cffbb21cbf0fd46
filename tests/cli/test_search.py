"""`duplicates`, and the thresholds and texts of `nearest`."""

import unicodedata
from pathlib import Path

import pytest

PLACES = "id,text,label\na,hamburg,DE\nb,=hamburg,XX\nc,toulouse,FR\nd,hamburg,US\ne,toulouse\x1b,FR\nf,oslo,NO\n"


@pytest.fixture
def run(run, tmp_path):
    (tmp_path / "places.csv").write_text(PLACES)
    (tmp_path / "other.txt").write_text("madrid\noslo\n")
    return lambda line: run(line).rows


@pytest.mark.parametrize("how", ["", "--approximate"])
def test_duplicates_lists_each_pair_once_with_its_texts_best_first(run, how):
    header, *rows = run(f"duplicates places.csv {how}")
    assert header == ["id", "match", "value", "text", "label", "match_text", "match_label"]
    assert rows[0] == ["a", "d", "1.0", "hamburg", "DE", "hamburg", "US"]
    assert ["".join(row[:2]) for row in rows] == ["ad", "ce", "ab", "bd"]
    assert rows[2][5] == "'=hamburg" and "\x1b" not in rows[1][5]


def test_groups_are_connected_and_largest_first(run):
    rows = run("duplicates places.csv --groups")
    assert rows[0] == ["group", "id", "text", "label"]
    assert ["".join(row[:2]) for row in rows[1:]] == ["1a", "1b", "1d", "2c", "2e"]


def test_two_files_are_linked(run):
    assert [row[:2] + row[3:] for row in run("duplicates places.csv other.txt")[1:]] == [
        ["f", "2", "oslo", "NO", "oslo"]
    ]
    assert run("duplicates places.csv other.txt --groups") == [
        ["group", "file", "id", "text"],
        ["1", "1", "f", "oslo"],
        ["1", "2", "2", "oslo"],
    ]


def test_nearest_lists_as_many_neighbours_as_a_small_file_has(run):
    assert [row[1] for row in run("nearest other.txt places.csv --length 1") if row[0] == "2"] == list("123456")
    assert len(run("nearest places.csv --length 1")) == 1 + 6 * 5


def test_no_pairs_is_a_table_with_a_header(run):
    assert len(run("duplicates other.txt")) == len(run("duplicates other.txt --groups")) == 1


def test_nearest_leaves_out_what_is_below_the_threshold_and_adds_texts(run):
    header, *rows = run("nearest other.txt places.csv -k 3 --threshold 0.5 --texts")
    assert header == ["id", "rank", "neighbour", "value", "text", "neighbour_text", "neighbour_label"]
    assert [row[:3] + row[4:] for row in rows] == [["2", "1", "f", "oslo", "oslo", "NO"]]


@pytest.mark.parametrize(
    "how", ["", "--approximate", "--threshold 1", "--no-normalize", "--kernel substring --length 5"]
)
def test_equal_texts_are_found_whatever_their_length_form_or_file(run, how):
    names = ["BP", "Zoë Brontë", "3M", "Harbour Lights Hotel", "", "Oak & Anchor Pub", "Mill Lane Bakery"]
    copies = [unicodedata.normalize("NFD", name) for name in reversed(names)]
    for file, texts in {"left": names, "right": copies, "both": names + copies}.items():
        Path(f"{file}.csv").write_text("text,label\n" + "".join(f"{text},x\n" for text in texts))
    for files, last in (("left.csv right.csv", 8), ("both.csv", 15)):
        rows = run(f"duplicates {files} {how}")[1:]
        assert sorted((int(row[0]), int(row[1])) for row in rows) == [(i, last - i) for i in (1, 2, 3, 4, 6, 7)]
        assert all(float(row[2]) > 0 for row in rows)


def test_the_flags_decide_which_texts_are_equal(run):
    Path("short.txt").write_text("BP\nbp\né\ne\u0301\ne\n")
    pairs = {"": ["34"], "--keep-unicode": [], "--ignore-case": ["12", "34"], "--fold-accents": ["34", "35", "45"]}
    for flags, expected in pairs.items():
        assert ["".join(row[:2]) for row in run(f"duplicates short.txt {flags}")[1:]] == expected
    assert [row[:2] for row in run("duplicates short.txt --groups")[1:]] == [["1", "3"], ["1", "4"]]


def test_an_item_that_resembles_nothing_has_no_neighbours(run):
    Path("queries.txt").write_text("3M\nzzzz\noslo\n")
    assert [row[:3] for row in run("nearest queries.txt places.csv -k 1")[1:]] == [["3", "1", "f"]]
