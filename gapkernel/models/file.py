"""The model file: a zip archive of `model.json` and `numbers.bin`, whose checksums show any damage.

`model.json` holds the format's number and the arguments of `Model`. In it None, Booleans, numbers, strings and lists
stand for themselves. Every other value is an object with a single key, which names its type. The numbers of all arrays
lie end to end in `numbers.bin`. Add to these conventions, but change none, since stored files rely on them.

Reading builds only the types that are named here, and of classes only gapkernel's own kernels.
"""

from __future__ import annotations

import json
import math
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import fields
from typing import IO, Any

import numpy as np

from gapkernel.core.files import writing
from gapkernel.encoding.collection import biopython_types, is_nltk_tree
from gapkernel.encoding.sequences import plain_token
from gapkernel.encoding.similarity import Similarity
from gapkernel.encoding.trees import Tree, as_tree
from gapkernel.formats.records import ReadError
from gapkernel.formats.sources import ZIP, Source, check_expansion
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.value import CLASSES
from gapkernel.models.items import Columns, as_read
from gapkernel.models.lsgkm_file import (
    OPENING,
    TABLE_OPENING,
    is_lsgkm_name,
    read_lsgkm,
    read_window_weights,
    write_lsgkm,
)

# The format's number is raised only by a change that an earlier release would misread without noticing. A model that
# has none of the parts that format 2 added is still written as format 1, which every release reads.
FORMAT = 2
DESCRIPTION, NUMBERS = "model.json", "numbers.bin"
PARTS = ("kernel", "items", "weights", "bias", "classes")
ADDED_PARTS: dict[str, Any] = {"multilabel": False, "calibration": None, "reading": {}}  # with their defaults
GZIP, PICKLE = b"\x1f\x8b", b"\x80"  # how such files start
CHUNK = 2**22  # bytes that are compressed at a time, so that Ctrl-C is heard
PLAIN = {type(None), bool, int, float, str}
EXACT = {list, tuple, set, frozenset, dict, bytes, np.ndarray, Tree, Columns}  # these too return as what they were
NESTED_KERNELS = 20  # a kernel deeper than this in an expression is listed apart, since JSON's readers recurse
NUMERIC = "biuf"  # the kinds of array that are stored as bytes


def write_model(path: str | os.PathLike[str], model: dict[str, Any]) -> None:
    """`model` has the arguments of `Model`, with prepared items. A name ending in .model.txt gets LS-GKM's format."""
    if is_lsgkm_name(path):
        return write_lsgkm(path, model)
    writer, items = Writer(), model["items"]
    written = {"kernel": writer.write(items.kernel)}
    writer.exact = "function" in writer.functions  # our kernels read a named tuple as a tuple, but a user's may not
    written["items"] = writer.write(as_read(items.kernel, items.items))
    added = [part for part, default in ADDED_PARTS.items() if not np.array_equal(model[part], default)]
    written |= {part: writer.write(model[part]) for part in (*PARTS[2:], *added)}
    if writer.operands:
        written["operands"] = writer.operands
    functions = {  # names to remind the user, by which nothing is ever looked up
        parameter: [getattr(function, "__name__", type(function).__name__) for function in known]
        for parameter, known in writer.functions.items()
    }
    # The tokens show whether `load` was given the same tokenizer. A user's own kernel has no such lasting trace.
    tokens = items.encoded.fingerprint().hex() if functions.keys() == {"tokenizer"} else None
    description = {
        "gapkernel_model": FORMAT if added else 1,
        "functions": functions,
        "tokens_sha256": tokens,
        **written,
    }
    # Escapes would join two lone halves of a surrogate pair into one symbol.
    text = json.dumps(description, ensure_ascii=False, separators=(",", ":")).encode("utf-8", "surrogatepass")
    with writing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in ((DESCRIPTION, text), (NUMBERS, writer.numbers)):
            with archive.open(name, "w", force_zip64=True) as member:
                for start in range(0, len(content), CHUNK):
                    member.write(content[start : start + CHUNK])


def read_model(source: Source, functions: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `Model`, whichever program wrote the file. `functions` has those that `load` was given."""
    stored = source.stored.peek()
    if stored.startswith(ZIP):
        return _read_archive(source.stored, functions)
    if any(opening.startswith(stored) for opening in (ZIP, GZIP, OPENING.encode())):
        raise ReadError(f"it is {'cut off' if stored else 'empty'}; copy it again")
    start = source.binary.peek().decode("utf-8-sig", "replace").replace("\r\n", "\n").lstrip()
    if start.startswith(OPENING) or re.match(TABLE_OPENING, start):
        for name in (name for name, given in functions.items() if given is not None):
            raise TypeError(f"a model of LS-GKM's or deltaSVM's has no {name}; leave out {name}=")
        return read_lsgkm(source) if start.startswith(OPENING) else read_window_weights(source)
    if start.startswith(ZIP.decode()):
        raise ReadError("it is a zip archive that was packed again; unpack it")
    if stored.startswith(PICKLE):
        raise ReadError("it looks like a pickle, which could run any code; write models with Model.save")
    raise ReadError("it is neither a gapkernel model nor one of LS-GKM's or deltaSVM's")


def _read_archive(file: IO[bytes], functions: Mapping[str, Any]) -> dict[str, Any]:
    with _checked(), zipfile.ZipFile(file) as archive:
        # Reading a member stops at the size that it declares. Our own packing shrinks nothing more than 230 times.
        unpacked = sum(member.file_size for member in archive.infolist())
        check_expansion(unpacked, file.seek(0, os.SEEK_END), "zip its two files again without compression")
        description = json.loads(_member(archive, DESCRIPTION)) if DESCRIPTION in archive.namelist() else None
        if not (isinstance(description, dict) and "gapkernel_model" in description):
            raise ReadError("it is a zip archive, but not a gapkernel model")
        if (found := description["gapkernel_model"]) > FORMAT:
            raise ReadError(f"it has format {found}, and this release reads up to {FORMAT}; upgrade gapkernel")
        numbers = _member(archive, NUMBERS)
        needed = {parameter: list(map(str, names)) for parameter, names in description["functions"].items()}
    reader = Reader(numbers, {name: _matched(name, needed.get(name, []), given) for name, given in functions.items()})
    with _checked():
        for operand in description.get("operands", ()):
            reader.operands.append(reader.read(operand))
        present = [*PARTS, *(part for part in ADDED_PARTS if part in description)]
        parts, tokens = {part: reader.read(description[part]) for part in present}, description["tokens_sha256"]
    if tokens is not None:
        parts["items"] = parts["kernel"]._prepared(parts["items"], "items")
        if parts["items"].encoded.fingerprint().hex() != tokens:
            raise ValueError(
                f"this tokenizer splits the model's items otherwise than the one that it was saved with; "
                f"pass that one, which was {' and '.join(needed['tokenizer'])}"
            )
    return parts


@contextmanager
def _checked() -> Iterator[None]:
    """Give one error for whatever a damaged file makes the zip reader, the JSON reader or a constructor raise."""
    try:
        yield
    except ReadError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise ReadError(f"it is cut off or damaged ({error}); copy it again") from None
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError) as error:
        raise ReadError(f"it is damaged ({type(error).__name__}: {error})") from None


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


def _unknown(thing: str) -> ReadError:
    return ReadError(f"it holds {thing}, which this release does not know; upgrade gapkernel")


class Writer:
    """Turns values into JSON's types, and collects their arrays and their functions on the way."""

    def __init__(self) -> None:
        self.numbers = bytearray()
        self.operands: list[Any] = []  # the kernels that are listed apart, each after those that it holds
        self._depth = 0
        self.exact = False  # refuse what would return as another type, as a named tuple would
        self.functions: dict[str, list[Callable[..., Any]]] = {}  # the distinct ones, by the parameter that holds them

    def write(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return value
        if self.exact and not (type(value) in EXACT or isinstance(value, np.generic) or hasattr(value, "tocsr")):
            raise TypeError(
                f"a model file would give the kernel's function another type in place of {type(value).__name__}; "
                f"use items of strings, numbers, arrays, lists, tuples, sets and dicts, or pickle the model"
            )
        if isinstance(value, Tree) or is_nltk_tree(value):
            tree = as_tree(value)
            return {"tree": [self._each(tree.labels), list(tree.arities)]}
        if isinstance(value, list):
            return self._each(value)
        if isinstance(value, tuple):
            return {"tuple": self._each(value)}
        if isinstance(value, bytes | bytearray):
            return {"bytes": value.decode("latin-1")}
        if isinstance(value, np.bool_ | np.floating | float):
            return bool(value) if isinstance(value, np.bool_) else float(value)
        if isinstance(value, str | int | np.integer):
            return plain_token(value)
        if isinstance(value, Set):
            return {"frozenset" if isinstance(value, frozenset) else "set": sorted(self._each(value), key=ascii)}
        if isinstance(value, Mapping):
            return {"dict": [self._each(entry) for entry in value.items()]}
        if isinstance(value, slice):
            return {"slice": self._each((value.start, value.stop, value.step))}
        if isinstance(value, Kernel):
            return self._kernel(value)
        if isinstance(value, Similarity):
            return {"similarity": {name: self.write(part) for name, part in value.__getstate__().items()}}
        if isinstance(value, Columns):
            return {"columns": [self.write(value.values), len(value)]}
        if isinstance(value, biopython_types()):
            return str(getattr(value, "seq", value))
        if hasattr(value, "tocsr"):
            matrix = value.tocsr()
            return {"sparse": self._each((matrix.data, matrix.indices, matrix.indptr, list(matrix.shape)))}
        if hasattr(value, "__array__") and not isinstance(value, np.generic):
            return self._array(np.asarray(value))
        raise TypeError(
            f"a model file cannot hold a value of type {type(value).__name__}; "
            f"use strings, numbers, arrays, and lists, tuples, sets or dicts of these"
        )

    def _each(self, values: Any) -> list[Any]:
        return list(values) if set(map(type, values)) <= PLAIN else list(map(self.write, values))

    def _array(self, array: np.ndarray) -> dict[str, Any]:
        if array.dtype.kind not in NUMERIC:
            return {"objects": [self._each(array.ravel().tolist()), list(array.shape), array.dtype.kind == "U"]}
        # Long doubles differ between machines, and every kernel reads them as float64.
        dtype = np.dtype("<f8") if array.dtype.itemsize > 8 else array.dtype.newbyteorder("<")
        start = len(self.numbers)
        self.numbers += array.astype(dtype, copy=False).tobytes()
        return {"array": [dtype.str, list(array.shape), start]}

    def _kernel(self, kernel: Kernel) -> dict[str, Any]:
        """Defaults are left out, so a file that does not use a parameter opens in the releases before it, too."""
        name = type(kernel).__name__
        if CLASSES.get(name) is not type(kernel):
            raise TypeError(
                f"{name} is not one of gapkernel's kernels, and a model file holds no code; "
                f"build the kernel with gapkernel.Features or gapkernel.Pairwise, or pickle the model"
            )
        parameters, defaults = {}, {field.name: field.default for field in fields(kernel)}
        self._depth += 1
        for parameter, value in kernel._fields().items():
            if callable(value) and not isinstance(value, Kernel):
                known = self.functions.setdefault(parameter, [])
                known += [] if value in known else [value]
                parameters[parameter] = {"function": [parameter, known.index(value)]}
            elif type(value) is not type(defaults[parameter]) or value != defaults[parameter]:
                parameters[parameter] = self.write(value)
        self._depth -= 1
        written = {"kernel": {"name": name, "parameters": parameters}}
        if not self._depth or self._depth % NESTED_KERNELS:
            return written
        self.operands.append(written)
        return {"operand": len(self.operands) - 1}


class Reader:
    """Undoes `Writer`. A value that no writer makes raises one of Python's usual errors."""

    def __init__(self, numbers: bytes, functions: Mapping[str, list[Callable[..., Any]]]) -> None:
        self._numbers, self._functions, self._unread = numbers, functions, len(numbers)
        self.operands: list[Kernel] = []
        self._builders: dict[str, Callable[[Any], Any]] = {
            "tuple": lambda parts: tuple(self.read(parts)),
            "bytes": lambda text: text.encode("latin-1"),
            "set": lambda parts: set(self.read(parts)),
            "frozenset": lambda parts: frozenset(self.read(parts)),
            "dict": lambda entries: dict(self.read(entries)),
            "slice": lambda ends: slice(*self.read(ends)),
            "tree": lambda parts: Tree(*map(tuple, self.read(parts))),
            "columns": lambda parts: Columns(*self.read(parts)),
            "function": lambda place: self._functions[place[0]][place[1]],
            "operand": lambda place: self.operands[place],
            "array": lambda parts: self._array(*parts),
            "objects": lambda parts: _objects(*self.read(parts)),
            "sparse": lambda parts: _sparse(*self.read(parts)),
            "similarity": lambda state: _similarity(self._named(state)),
            "kernel": lambda kernel: _kernel(kernel["name"], self._named(kernel["parameters"])),
        }

    def read(self, value: Any) -> Any:
        if isinstance(value, list):
            return value if set(map(type, value)) <= PLAIN else list(map(self.read, value))
        if not isinstance(value, dict):
            return value
        ((kind, content),) = value.items()
        if kind not in self._builders:
            raise _unknown(f"a value of type {kind!r}")
        return self._builders[kind](content)

    def _named(self, values: dict[str, Any]) -> dict[str, Any]:
        return {name: self.read(value) for name, value in values.items()}

    def _array(self, dtype: str, shape: list[int], start: int) -> np.ndarray:
        if np.dtype(dtype).kind not in NUMERIC or min(shape, default=0) < 0:
            raise ValueError(f"an array has the type {dtype!r} and the shape {shape}")
        array = np.frombuffer(self._numbers, dtype, math.prod(shape), start)
        self._unread -= array.nbytes
        if self._unread < 0:  # arrays that shared their numbers would get round the limit on expansion
            raise ValueError("its arrays have more numbers than it holds")
        return array.reshape(shape).copy()


def _kernel(name: str, parameters: dict[str, Any]) -> Kernel:
    if (kind := CLASSES.get(name)) is None:
        raise _unknown(f"the kernel {name!r}")
    for parameter in sorted(parameters.keys() - {field.name for field in fields(kind)}):
        raise _unknown(f"{name}'s parameter {parameter!r}")
    return kind(**kind._from_stored(parameters))


def _similarity(state: dict[str, Any]) -> Similarity:
    """Its numbers are restored as they were. Scaling its vectors to length 1 again could change their last bits."""
    values, count = np.asarray(state["values"], np.float64), len(state["symbols"])
    shape = (values.size,) if state.get("fields") else (count, values.shape[-1] if state["vectors"] else count)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(f"a similarity of {count} symbols needs finite numbers of shape {shape}")
    for name in sorted(state.keys() - {"symbols", "values", "vectors", "fields"}):
        raise _unknown(f"a similarity with {name!r}")
    return Similarity._of(**state)


def _objects(values: list[Any], shape: list[int], text: bool) -> np.ndarray:
    array = np.fromiter(values, object, len(values)).reshape(shape)
    return array.astype(str) if text else array


def _sparse(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, shape: list[int]) -> Any:
    from scipy.sparse import csr_array

    matrix = csr_array((data, indices, indptr), tuple(shape))
    matrix.check_format(full_check=True)  # compiled code trusts the indices
    return matrix
