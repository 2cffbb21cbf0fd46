"""The content of files, made by the libraries that people make them with."""

import bz2
import gzip
import io
import lzma
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet


def conllu(*words):
    return "".join(f"{id}\t{form}\t{form.lower()}\tX\t_\t_\t{head}\tdep\t_\t_\n" for id, form, head in words)


def xlsx(*rows, **other_sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    sheets = [(workbook.active, rows), *((workbook.create_sheet(name), more) for name, more in other_sheets.items())]
    for sheet, content in sheets:
        for row in content:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), file, compression="zstd")
    return file.getvalue()


def zipped(files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def with_sheet_edited(workbook, old, new):
    """A workbook as another program might write it."""
    with zipfile.ZipFile(io.BytesIO(workbook)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    return zipped(parts | {"xl/worksheets/sheet1.xml": parts["xl/worksheets/sheet1.xml"].replace(old, new)})


PACKERS = {
    "gz": gzip.compress,
    "bgz": lambda data: gzip.compress(data[:7]) + gzip.compress(data[7:]) + gzip.compress(b""),
    "bz2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "zst": lambda data: pyarrow.compress(data, "zstd", asbytes=True),
}
