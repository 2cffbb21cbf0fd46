"""The files of LS-GKM and deltaSVM.

A model has `key value` lines, then `SV`, then a coefficient and a sequence on each line. deltaSVM's table has a window
and its weight on each line.
"""

from __future__ import annotations

import gzip
import math
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gapkernel.core.files import writing
from gapkernel.formats.records import ReadError
from gapkernel.formats.sources import Source
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.distances import Rbf
from gapkernel.kernels.lsgkm import LSGKM

OPENING = "svm_type "
TABLE_OPENING = r"(#.*\n\s*)*(\D\S*[ \t]+[^\W\d]\S*\n)?[ACGTacgt]+[ \t]+[-+]?\.?\d"  # it may have a header
CUT_OFF = "; it was cut off, so copy it again"
LONGEST_SEQUENCE = 2047  # LS-GKM reads no more bases of one
COMPLEMENT = str.maketrans("ACGT", "TGCA")

Lines = Iterator[tuple[int, str]]  # with their numbers


class KernelType(NamedTuple):
    estimate: Any
    centered: bool = False
    rbf: bool = False


KERNEL_TYPES = {  # in the order of LS-GKM's -t 0 to -t 5, and the -t 6 of the Kundaje lab's fork
    "gkm_cnt": KernelType(None),
    "gkm_estfull": KernelType("full"),
    "gkm_esttrunc": KernelType("truncated"),
    "gkmrbf": KernelType("truncated", rbf=True),
    "wgkm": KernelType("truncated", centered=True),
    "wgkmrbf": KernelType("truncated", centered=True, rbf=True),
    "gkm_cnt_rbf": KernelType(None, rbf=True),
}


def read_lsgkm(source: Source) -> dict[str, Any]:
    """The arguments of the `Model` whose scores are those of LS-GKM's gkmpredict."""
    lines = enumerate(source.lines(), 1)
    header = _Header(lines)
    kernel, classes, count = _kernel(header), _classes(header), header.value("total_sv", int)
    sequences, coefficients = _support_vectors(lines)
    if len(sequences) != count:
        cause = CUT_OFF if len(sequences) < count else ""
        raise ReadError(f"it has {len(sequences):,} support vectors, but its header says {count:,}{cause}")
    bias = -header.value("rho", _number)
    return {"kernel": kernel, "items": sequences, "weights": coefficients, "bias": bias, "classes": classes}


def read_window_weights(source: Source) -> dict[str, Any]:
    """The arguments of the `Model` whose score is the sum of the table's weights over an item's windows."""
    weights: dict[str, float] = {}
    length, lines = 0, (entry for entry in source.filled_lines() if not entry[1].startswith("#"))
    for count, (number, line) in enumerate(lines):
        try:
            window, weight = line.upper().split()
            if window.strip("ACGT") or len(window) != (length or len(window)):
                raise ValueError(window)
            if weights.setdefault(window, value := _number(weight)) != value:
                raise ReadError(f"line {number} gives {window} a second weight; keep one")
            length = len(window)
        except ReadError:
            raise
        except ValueError:
            if count:
                raise ReadError(f"line {number} is not a window of {length} bases and its weight") from None
    # A window stands for its reverse complement too, unless that has a line of its own.
    others = "\n".join(weights).translate(COMPLEMENT)[::-1].split()[::-1]
    own, listed = np.fromiter(map(str.__eq__, weights, others), bool), sum(map(weights.__contains__, others))
    if (covered := 2 * len(weights) - listed) < 4**length:
        source.warn(f"only {covered:,} of the {4**length:,} windows have a weight", "if it was cut off, copy it again")
    if not (stranded := listed == int(own.sum())):
        weights = dict(zip(others, weights.values(), strict=True)) | weights
    # On both strands, the kernel finds a window twice if that is its own reverse complement.
    values = np.fromiter(weights.values(), np.float64) / (1 + own if stranded else 1)
    try:
        kernel = LSGKM(
            length, informative=length, mismatches=0, estimate=None, reverse_complement=stranded, normalize=False
        )
    except ValueError as error:
        raise ReadError(f"it is not a table of windows and their weights ({error})") from None
    return {"kernel": kernel, "items": list(weights), "weights": values}


def is_lsgkm_name(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path).lower().endswith((".model.txt", ".model.txt.gz"))


def lsgkm_header(kernel: Kernel, outputs: int = 1, longest: int = 0, calibrated: bool = False) -> dict[str, Any]:
    """The lines that describe the kernel. It raises for a model that LS-GKM would score differently, or cannot hold.

    `longest` is the length of the longest item. All of this is known before training.
    """
    base: Any = kernel.kernel if isinstance(kernel, Rbf) else kernel
    if type(base) is not LSGKM:
        raise _unwritable(f"it has only the kernel LSGKM and its rbf, not {kernel!r}")
    kind = KernelType(base.estimate, base.center is not None, base is not kernel)
    name = next((name for name, known in KERNEL_TYPES.items() if known == kind), None)
    peak, half_life = base.center or (None, None)
    faults = {
        "it has no kernel with this estimate, center and rbf together": name is None,
        "it always normalises": not base.normalize,
        "it reads other letters as A, so the kernel needs unknown='A'": base.unknown == "skip",
        "its windows have 3 to 12 bases and at most 4 mismatches": not 3 <= base.length <= 12 or base.mismatches > 4,
        "its central weight wraps to 0 where the M of center is 255": peak == 255,
        "its -t 6 always reads both strands": name == "gkm_cnt_rbf" and not base.reverse_complement,
        f"it reads only the first {LONGEST_SEQUENCE:,} bases of a sequence": longest > LONGEST_SEQUENCE,
        "it has one output, for two classes or a regression": outputs != 1,
        "it keeps no calibration of probabilities": calibrated,
    }
    for cause in filter(faults.get, faults):
        raise _unwritable(cause)
    header: dict[str, Any] = {"kernel_type": name, "L": base.length, "k": base.informative, "d": base.mismatches}
    header |= {} if name == "gkm_cnt_rbf" else {"norc": int(not base.reverse_complement)}
    header |= {"gamma": kernel.gamma} if isinstance(kernel, Rbf) else {}
    return header | ({"M": peak, "H": half_life} if kind.centered else {})


def write_lsgkm(path: str | os.PathLike[str], model: dict[str, Any]) -> None:
    """`model` has the arguments of `Model`. Its classes become −1 and 1, and its `reading` is left out."""
    encoded, weights, classes = model["items"].encoded, model["weights"], model["classes"]
    places, outputs = np.unique(weights.nonzero()[0]), 2 if model["multilabel"] else math.prod(weights.shape[1:])
    longest, calibrated = encoded.sizes[places].max(initial=0), model["calibration"] is not None
    described = lsgkm_header(model["kernel"], outputs, longest, calibrated)
    if not len(places) or encoded.sizes[places].min() < described["L"]:
        raise _unwritable("it needs support vectors, each at least as long as a window")
    coefficients = weights.ravel()
    places, positive = places[np.argsort(coefficients[places] < 0, kind="stable")], int((coefficients > 0).sum())
    header = {"svm_type": "epsilon_svr" if classes is None else "c_svc", **described, "nr_class": 2}
    header |= {"total_sv": len(places), "rho": 0.0 - np.asarray(model["bias"]).item()}
    header |= {} if classes is None else {"label": "1 -1", "nr_sv": f"{positive} {len(places) - positive}"}
    letters = np.frombuffer("".join(encoded.tokens).encode(), np.uint8)
    lines = [f"{key} {_spelt(value)}\n" for key, value in header.items()] + ["SV\n"]
    lines += [f"{_spelt(coefficients[i].item())} {letters[encoded[i]].tobytes().decode()}\n" for i in places.tolist()]
    content = "".join(lines).encode()
    with writing(path) as draft:
        draft.write_bytes(gzip.compress(content, 6, mtime=0) if os.fspath(path).lower().endswith(".gz") else content)


def _unwritable(cause: str) -> ValueError:
    return ValueError(f"LS-GKM's format cannot hold this model, since {cause}; change that, or end the name in .model")


def _spelt(value: Any) -> str:
    """Whole numbers have no decimal point, since some readers take H for an integer."""
    return str(value).removesuffix(".0")


class _Header(dict[str, str]):
    """The lines before `SV`, by their first word."""

    def __init__(self, lines: Lines) -> None:
        for _, line in lines:
            key, _, value = line.strip().partition(" ")
            if key == "SV":
                return
            self[key] = value.strip()
        raise ReadError(f"it ends before its line 'SV'{CUT_OFF}")

    def value(self, key: str, parse: Callable[[str], Any] = str) -> Any:
        if key not in self:
            raise ReadError(f"its header has no line for {key}")
        try:
            return parse(self[key])
        except ValueError:
            raise ReadError(f"its header has {self[key][:40]!r} for {key}, which cannot be read") from None


def _kernel(header: _Header) -> Kernel:
    if (name := header.value("kernel_type")) not in KERNEL_TYPES:
        raise ReadError(f"it is a model of LIBSVM's with the kernel {name[:40]!r}, and not one of LS-GKM's")
    kind = KERNEL_TYPES[name]
    length, informative, mismatches = (header.value(key, int) for key in ("L", "k", "d"))
    center = (header.value("M", int), header.value("H", _number)) if kind.centered else None
    stranded = "norc" not in header or not header.value("norc", int)  # older files have no such line
    gamma = header.value("gamma", _number) if kind.rbf else None
    try:
        kernel = LSGKM(
            length,
            informative=informative,
            mismatches=mismatches,
            estimate=kind.estimate,
            center=center,
            reverse_complement=stranded,
            unknown="A",
        )
        return kernel if gamma is None else kernel.rbf(gamma)
    except (ValueError, TypeError) as error:
        raise ReadError(f"its header describes no kernel: {error}") from None


def _classes(header: _Header) -> list[int] | None:
    """LIBSVM's score is above 0 for the first label, and ours for the second class. A regression has no labels."""
    if header.value("svm_type") not in ("c_svc", "nu_svc"):
        return None
    labels = header.value("label", lambda text: list(map(int, text.split())))
    if len(labels) != 2:
        raise ReadError(f"it has {len(labels)} classes, but a model of LS-GKM's has 2")
    return labels[::-1]


def _support_vectors(lines: Lines) -> tuple[list[str], list[float]]:
    sequences, coefficients = [], []
    for number, line in lines:
        if not line.strip():
            continue
        if not line.endswith(("\n", "\r")):  # nothing else would show that the last sequence has lost its end
            raise ReadError(f"its last line has no line break{CUT_OFF}")
        try:
            coefficient, sequence = line.split()
            coefficients.append(_number(coefficient))
        except ValueError:
            raise ReadError(f"line {number} is not a coefficient and a sequence") from None
        sequences.append(sequence)
    return sequences, coefficients


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
