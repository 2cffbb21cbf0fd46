"""The commands that score changes to DNA."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import click
import numpy as np
from click import Argument

from gapkernel.cli.inputs import input_name
from gapkernel.cli.messages import Command
from gapkernel.cli.output import Rows
from gapkernel.cli.serving import FLAGS, MODEL, Serving
from gapkernel.formats.writing import number_cells, text_cell


@click.command(
    cls=Command, params=[MODEL, Argument(["file"], metavar="REF"), Argument(["other"], metavar="ALT"), *FLAGS]
)
def variants(**flags: Any) -> None:
    """The change in MODEL's score from each record of REF to the record of ALT at the same place.

    The result has the columns id, alt_id, ref_score, alt_score and change.
    """
    paths = flags["file"], flags["other"]
    if paths == ("-", "-"):
        raise ValueError("standard input can be read only once; give REF or ALT as a file")
    job = Serving.of(flags)

    def records(path: str) -> Iterator[tuple[str, np.ndarray]]:
        return (record for batch, scores in job.scored(path) for record in zip(batch.ids, scores, strict=True))

    def rows() -> Rows:
        yield ["id", "alt_id", *job.columns("ref_score"), *job.columns("alt_score"), *job.columns("change")]
        for paired, (ref, alt) in enumerate(zip_longest(*map(records, paths))):
            if ref is None or alt is None:
                shorter, longer = map(input_name, paths if ref is None else paths[::-1])
                raise ValueError(f"{shorter} ends after {paired:,} records, but {longer} has more; they pair in order")
            scores = np.concatenate([ref[1], alt[1], alt[1] - ref[1]])
            yield [text_cell(ref[0]), text_cell(alt[0]), *number_cells(scores)]

    job.output.write(rows())
