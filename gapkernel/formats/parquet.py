"""Parquet. Only the columns that are needed are read, a few rows at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO, Any

from gapkernel.extras import require
from gapkernel.formats.columns import Columns
from gapkernel.formats.compression import check_expansion
from gapkernel.formats.records import ReadError, Reading, shown
from gapkernel.formats.request import Request
from gapkernel.formats.sources import Source

_ROWS_AT_A_TIME = 512


def read_parquet(source: Source, request: Request) -> Reading:
    arrow, parquet = require("pyarrow", "formats"), require("pyarrow.parquet", "formats")
    with source.seekable() as file:
        try:
            table = parquet.ParquetFile(file, buffer_size=2**16, pre_buffer=False)
            names = table.schema_arrow.names
            columns = Columns(names, request)
            for number, cells in enumerate(_rows(table, file, {place: names[place] for place in columns.used}), 1):
                if record := columns.record(cells):
                    for place in columns.items:
                        _check_item(cells[place], names[place], number, alone=not columns.several)
                yield record
        except (arrow.ArrowException, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise ReadError(f"it is not a whole Parquet file ({cause}); fetch it again, or check format=") from None


def _rows(table: Any, file: IO[bytes], names: dict[int, str]) -> Iterator[dict[int, Any]]:
    size, unpacked, way_out = file.seek(0, os.SEEK_END), 0, "save it as CSV or JSON Lines"
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    check_expansion(max(table.metadata.num_rows, sum(group.total_byte_size for group in groups)), size, way_out)
    for batch in table.iter_batches(_ROWS_AT_A_TIME, columns=list(names.values()), use_threads=False):
        check_expansion(unpacked := unpacked + batch.nbytes, size, way_out)  # a repeated value is stored only once
        for values in zip(*(batch.column(name).to_pylist() for name in names.values()), strict=True):
            yield dict(zip(names, values, strict=True))


def _check_item(value: Any, name: str, number: int, alone: bool) -> None:
    if value is None:
        raise ReadError(f"row {number} has no value for {name!r}; drop such rows, or fill them with empty text")
    if alone and not isinstance(value, str | bytes | list):
        raise ReadError(f"the {name!r} of row {number} is {shown(value)}, not text or a list; change column=")
