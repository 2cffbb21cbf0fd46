"""`load`: from a path to a model, whichever program wrote the file."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from gapkernel.formats.records import ReadError
from gapkernel.formats.sources import ZIP, Source
from gapkernel.models.file import read_model
from gapkernel.models.lsgkm_file import OPENING, TABLE_OPENING, ModelFileError, read_lsgkm, read_window_weights
from gapkernel.models.model import Model

Functions = Callable[..., Any] | Sequence[Callable[..., Any]] | None

GZIP, PICKLE = b"\x1f\x8b", b"\x80"  # how such files start


def load(path: str | os.PathLike[str], *, tokenizer: Functions = None, function: Functions = None) -> Model:
    """Read a file that `Model.save` wrote, a model of LS-GKM's, or deltaSVM's table of weights.

    The last two may be gzipped. A table becomes the model whose score is the sum over an item's windows. No code in a
    file is ever run.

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
        with Source(Path(path).expanduser()) as source:
            parts = _read(source, {"tokenizer": tokenizer, "function": function})
        try:
            return Model(**parts)
        except (ValueError, TypeError) as error:
            if function is not None:  # the fault may well be the function's
                raise
            raise ModelFileError(f"it is damaged ({error})") from None
    except (ModelFileError, ReadError) as error:
        raise ModelFileError(f"{path}: {error}") from None


def _read(source: Source, functions: dict[str, Functions]) -> dict[str, Any]:
    stored = source.stored.peek()
    if stored.startswith(ZIP):
        return read_model(source.stored, functions)
    if any(opening.startswith(stored) for opening in (ZIP, GZIP, OPENING.encode())):
        raise ModelFileError(f"it is {'cut off' if stored else 'empty'}; copy it again")
    start = source.binary.peek().decode("utf-8-sig", "replace").replace("\r\n", "\n").lstrip()
    if start.startswith(OPENING) or re.match(TABLE_OPENING, start):
        for name in (name for name, given in functions.items() if given is not None):
            raise TypeError(f"a model of LS-GKM's or deltaSVM's has no {name}; leave out {name}=")
        return read_lsgkm(source) if start.startswith(OPENING) else read_window_weights(source)
    if start.startswith(ZIP.decode()):
        raise ModelFileError("it is a zip archive that was packed again; unpack it")
    if stored.startswith(PICKLE):
        raise ModelFileError("it looks like a pickle, which could run any code; write models with Model.save")
    raise ModelFileError("it is neither a gapkernel model nor one of LS-GKM's or deltaSVM's")
