"""`load`: from a path to a model, whichever program wrote the file."""

from __future__ import annotations

import gzip
import os
import zlib
from collections.abc import Callable, Sequence
from io import BufferedReader, BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

from gapkernel.models.file import ModelFileError, read_model
from gapkernel.models.lsgkm_file import OPENING, read_lsgkm
from gapkernel.models.model import Model

Functions = Callable[..., Any] | Sequence[Callable[..., Any]] | None

ZIP, GZIP, PICKLE = b"PK\x03\x04", b"\x1f\x8b", b"\x80"  # how such files start
FIRST_LINE = 256  # the most bytes that are unpacked to see what a gzip file holds


def load(path: str | os.PathLike[str], *, tokenizer: Functions = None, function: Functions = None) -> Model:
    """Read a file that `Model.save` wrote, or a model of LS-GKM's, gzipped or not. No code in the file is ever run.

    Args:
        path: the file. Its content decides how it is read, not its name.
        tokenizer: the kernel's tokenizer again, if that was a function. A kernel with several takes a list of them,
            in the order in which they first appear in it.
        function: likewise, the function of a `Features` or `Pairwise` kernel.

    Returns:
        The model. A file that is cut off, damaged, foreign or from a later release raises a ValueError that says so.

    >>> import tempfile, gapkernel as gk
    >>> model = gk.Model(gk.Substring(1, tokenizer=str.split, normalize=False), ["good film"], [2])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     model.save(f"{folder}/tone.model")
    ...     gk.load(f"{folder}/tone.model", tokenizer=str.split).scores(["a good book"])
    array([2.])
    """
    try:
        with Path(path).expanduser().open("rb") as file:
            parts = _read(file, {"tokenizer": tokenizer, "function": function})
        try:
            return Model(**parts)
        except (ValueError, TypeError) as error:
            if function is not None:  # the fault may well be the function's
                raise
            raise ModelFileError(f"it is damaged ({error})") from None
    except ModelFileError as error:
        raise ModelFileError(f"{path}: {error}") from None


def _read(file: BufferedReader, functions: dict[str, Functions]) -> dict[str, Any]:
    start = file.peek(len(OPENING))[: len(OPENING)]
    if start.startswith(ZIP):
        return read_model(file if file.seekable() else BytesIO(file.read()), functions)
    for name in (name for name, given in functions.items() if given is not None and start.startswith((OPENING, GZIP))):
        raise TypeError(f"a model of LS-GKM's has no {name}; leave out {name}=")
    if start == OPENING:
        return read_lsgkm(file)
    if start.startswith(GZIP):
        return _read_gzipped(file)
    if any(opening.startswith(start) for opening in (ZIP, GZIP, OPENING)):
        raise ModelFileError(f"it is {'cut off' if start else 'empty'}; copy it again")
    if start.startswith(PICKLE):
        raise ModelFileError("it looks like a pickle, which could run any code; write models with Model.save")
    raise ModelFileError("it is neither a gapkernel model nor one of LS-GKM's")


def _read_gzipped(file: BufferedReader) -> dict[str, Any]:
    try:
        with gzip.GzipFile(fileobj=file) as inner:
            start = inner.readline(FIRST_LINE)
            if not start.startswith(OPENING):
                way_out = "; unpack it" if start.startswith(ZIP) else ""
                raise ModelFileError(f"it is a gzip file, but not of a model of LS-GKM's{way_out}")
            return read_lsgkm(chain([start], inner))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ModelFileError(f"it is cut off or damaged ({error}); copy it again") from None
