import csv
import io

import numpy as np
import pandas as pd
import pytest

from gapkernel.formats import Records
from gapkernel.formats.writing import matrix_rows, write_libsvm, write_table


def labelled(*labels):
    return Records(list(labels), [f"row{n}" for n in range(len(labels))], list(labels))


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
def test_an_id_stays_one_cell_and_is_no_formula(format, name, written):
    records, file = Records(["a"], [name]), io.StringIO()
    write_table(file, matrix_rows(np.ones((1, 1)), records, records), format)
    lines = file.getvalue().splitlines()
    rows = list(csv.reader(lines, delimiter="," if format == "csv" else "\t"))
    assert rows == [["id", written], [written, "1.0"]]


@pytest.mark.parametrize(("format", "separator"), [("csv", ","), ("tsv", "\t")])
def test_pandas_reads_every_row_whatever_quotes_the_ids_hold(format, separator):
    ids, file = ['"open', "plain", 'closed"', '5" disk', '"both"', "it's", "#1", '""'], io.StringIO()
    records = Records(ids, ids)
    write_table(file, matrix_rows(np.eye(len(ids)), records, records), format)
    frame = pd.read_csv(io.StringIO(file.getvalue()), sep=separator, index_col=0)
    assert list(frame.index) == list(frame.columns) == ids and (frame.to_numpy() == np.eye(len(ids))).all()
    # R takes a quotation mark for the start of a quoted cell even in the middle of one.
    assert f'\n"5"" disk"{separator}' in file.getvalue()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_numbers_read_back_exactly(dtype):
    K, records = np.random.default_rng(0).lognormal(0, 9, (3, 3)).astype(dtype), labelled(*"abc")
    assert (np.array([row[1:] for row in matrix_rows(K, records, records)][1:], dtype) == K).all()


def test_libsvm_rows_are_numbered_and_hold_zeros_but_no_denormals():
    file = io.StringIO()
    write_libsvm(file, np.array([[1, 0], [1e-310, 0.5]]), ["+1", "-1"])
    assert file.getvalue() == "+1 0:1 1:1.0 2:0.0\n-1 0:2 1:0.0 2:0.5\n"
