"""Results as text that spreadsheets, pandas, R and LIBSVM read as it was meant."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from gapkernel.cli.output import Output, rows_of


def matrix(run, ids, format):
    """The identity matrix of items with these ids."""
    lines = "".join(json.dumps({"id": name, "tokens": [place]}) + "\n" for place, name in enumerate(ids))
    return run(f"gram - --format jsonl --length 1 --out-format {format}", input=lines).stdout


@pytest.mark.parametrize("format", ["csv", "tsv"])
@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("=1+1", "'=1+1"),
        ("+A1", "'+A1"),
        ("-2+3", "'-2+3"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ('"=1"', '\'"=1"'),
        ("a\t=1\r\n=2", r"a\t=1\r\n=2"),
        ("-7", "-7"),
        ('é, "b"', 'é, "b"'),
    ],
)
def test_an_id_stays_one_cell_and_is_no_formula(run, format, name, written):
    rows = list(csv.reader(matrix(run, [name], format).splitlines(), delimiter="," if format == "csv" else "\t"))
    assert list(rows_of(["a", name])) == [("a",), (written,)]
    assert rows == [["id", written], [written, "1.0"]]


@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("tsv", "\t")])
def test_pandas_reads_every_row_whatever_quotes_the_ids_hold(run, format, separator):
    ids = ['"open', "plain", 'closed"', '5" disk', '"both"', "it's", "#1", '""']
    frame = pd.read_csv(io.StringIO(text := matrix(run, ids, format)), sep=separator, index_col=0)
    assert list(frame.index) == list(frame.columns) == ids and (frame.to_numpy() == np.eye(len(ids))).all()
    # R takes a quotation mark for the start of a quoted cell even in the middle of one.
    assert f'\n"5"" disk"{separator}' in text


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_numbers_read_back_exactly(dtype):
    K = np.random.default_rng(0).lognormal(0, 9, (3, 3)).astype(dtype)
    assert (np.array(list(rows_of(K)), dtype) == K).all()


def test_libsvm_rows_are_numbered_and_hold_zeros_but_no_denormals(capsys):
    Output("-").write_libsvm(np.array([[1, 0], [1e-310, 0.5]]), ["+1", "-1"])
    assert capsys.readouterr().out == "+1 0:1 1:1.0 2:0.0\n-1 0:2 1:0.0 2:0.5\n"
