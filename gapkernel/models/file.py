"""The model file: a zip archive of `model.json` and `numbers.bin`, whose checksums show any damage.

`model.json` holds the format's number and, as `values.py` writes them, the kernel, items, weights, bias and classes.
"""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from gapkernel.core.files import writing
from gapkernel.kernels.prepared import Prepared
from gapkernel.models.items import as_read
from gapkernel.models.values import Reader, UnknownNameError, Writer

FORMAT = 1  # raised only by a change that an earlier release would misread without noticing
DESCRIPTION, NUMBERS = "model.json", "numbers.bin"
PARTS = ("kernel", "items", "weights", "bias", "classes")
CHUNK = 2**22  # bytes that are compressed at a time, so that Ctrl-C is heard


class ModelFileError(ValueError):
    """A file is not a whole model that this release can read."""


def write_model(path: str | os.PathLike[str], items: Prepared, weights: np.ndarray, bias: Any, classes: Any) -> None:
    writer = Writer()
    written: dict[str, Any] = {"kernel": writer.write(items.kernel)}
    writer.exact = "function" in writer.functions  # our kernels read a named tuple as a tuple, but a user's may not
    parts = as_read(items.kernel, items.items), weights, bias, classes
    written |= zip(PARTS[1:], map(writer.write, parts), strict=True)
    if writer.operands:
        written["operands"] = writer.operands
    functions = {parameter: list(map(_name, known)) for parameter, known in writer.functions.items()}
    # The tokens show whether `load` was given the same tokenizer. A user's own kernel has no such lasting trace.
    tokens = items.encoded.fingerprint().hex() if functions.keys() == {"tokenizer"} else None
    description = {"gapkernel_model": FORMAT, "functions": functions, "tokens_sha256": tokens, **written}
    # Escapes would join two lone halves of a surrogate pair into one symbol.
    text = json.dumps(description, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")
    with writing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in ((DESCRIPTION, text), (NUMBERS, writer.numbers)):
            with archive.open(name, "w", force_zip64=True) as member:
                for start in range(0, len(content), CHUNK):
                    member.write(content[start : start + CHUNK])


def read_model(file: IO[bytes], functions: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Model`. `functions` has what was passed for each parameter that may hold a function."""
    with _checked(), zipfile.ZipFile(file) as archive:
        description = json.loads(_member(archive, DESCRIPTION)) if DESCRIPTION in archive.namelist() else None
        if not (isinstance(description, dict) and "gapkernel_model" in description):
            raise ModelFileError("it is a zip archive, but not a gapkernel model")
        if (found := description["gapkernel_model"]) > FORMAT:
            raise ModelFileError(f"it has format {found}, and this release reads up to {FORMAT}; upgrade gapkernel")
        numbers = _member(archive, NUMBERS)
        needed = {parameter: list(map(str, names)) for parameter, names in description["functions"].items()}
    reader = Reader(numbers, {name: _matched(name, needed.get(name, []), given) for name, given in functions.items()})
    with _checked():
        for operand in description.get("operands", ()):
            reader.operands.append(reader.read(operand))
        parts, tokens = {part: reader.read(description[part]) for part in PARTS}, description["tokens_sha256"]
    if tokens is not None:
        encoded = parts["kernel"]._encoded(parts["items"], "items")
        if encoded.fingerprint().hex() != tokens:
            raise ValueError(
                f"this tokenizer splits the model's items otherwise than the one that it was saved with; "
                f"pass that one, which was {' and '.join(needed['tokenizer'])}"
            )
        parts["items"] = Prepared(parts["kernel"], parts["items"], encoded)
    return parts


@contextmanager
def _checked() -> Iterator[None]:
    """Give one error for whatever a damaged file makes the zip reader, the JSON reader or a constructor raise."""
    try:
        yield
    except ModelFileError:
        raise
    except UnknownNameError as error:
        raise ModelFileError(f"it holds {error}, which this release does not know; upgrade gapkernel") from None
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise ModelFileError(f"it is cut off or damaged ({error}); copy it again") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError) as error:
        raise ModelFileError(f"it is damaged ({type(error).__name__}: {error})") from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    with archive.open(name) as member:
        return b"".join(iter(lambda: member.read(CHUNK), b""))


def _matched(parameter: str, names: list[str], given: Any) -> list[Callable[..., Any]]:
    """The functions that were passed for one parameter, if they are as many as the file has names for."""
    functions = [] if given is None else list(given) if isinstance(given, list | tuple) else [given]
    if functions and not names:
        raise TypeError(f"the model's kernel has no {parameter} that is a Python function; leave out {parameter}=")
    if len(functions) != len(names) or not all(map(callable, functions)):
        wanted = names[0] if len(names) == 1 else f"[{', '.join(names)}]"
        raise TypeError(
            f"the model's kernel has a Python function as its {parameter}, which a file cannot hold; "
            f"in Python, call gapkernel.load(path, {parameter}={wanted})"
        )
    return functions


def _name(function: Callable[..., Any]) -> str:
    """A name to remind the user of the function. Nothing is ever looked up by it."""
    return getattr(function, "__name__", type(function).__name__)
