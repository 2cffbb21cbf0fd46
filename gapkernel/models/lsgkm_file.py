"""LS-GKM's model files: `key value` lines, then `SV`, then a coefficient and a sequence on each line."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gapkernel.kernels.base import Kernel
from gapkernel.kernels.lsgkm import LSGKM
from gapkernel.models.file import ModelFileError

OPENING = b"svm_type "
CUT_OFF = "; it was cut off, so copy it again"

Lines = Iterator[tuple[int, bytes]]  # with their numbers


class KernelType(NamedTuple):
    estimate: Any
    centered: bool = False
    rbf: bool = False


KERNEL_TYPES = {  # in the order of LS-GKM's -t 0 to -t 5
    "gkm_cnt": KernelType(None),
    "gkm_estfull": KernelType("full"),
    "gkm_esttrunc": KernelType("truncated"),
    "gkmrbf": KernelType("truncated", rbf=True),
    "wgkm": KernelType("truncated", centered=True),
    "wgkmrbf": KernelType("truncated", centered=True, rbf=True),
}


def read_lsgkm(file: Iterator[bytes]) -> dict[str, Any]:
    """The arguments of the `Model` whose scores are those of LS-GKM's gkmpredict."""
    lines = enumerate(file, 1)
    header = _Header(lines)
    kernel, classes, count = _kernel(header), _classes(header), header.value("total_sv", int)
    sequences, coefficients = _support_vectors(lines)
    if len(sequences) != count:
        cause = CUT_OFF if len(sequences) < count else ""
        raise ModelFileError(f"it has {len(sequences):,} support vectors, but its header says {count:,}{cause}")
    bias = -header.value("rho", _number)
    return {"kernel": kernel, "items": sequences, "weights": coefficients, "bias": bias, "classes": classes}


class _Header(dict[str, str]):
    """The lines before `SV`, by their first word."""

    def __init__(self, lines: Lines) -> None:
        for _, line in lines:
            key, _, value = line.decode("latin-1").strip().partition(" ")
            if key == "SV":
                return
            self[key] = value.strip()
        raise ModelFileError(f"it ends before its line 'SV'{CUT_OFF}")

    def value(self, key: str, parse: Callable[[str], Any] = str) -> Any:
        if key not in self:
            raise ModelFileError(f"its header has no line for {key}")
        try:
            return parse(self[key])
        except ValueError:
            raise ModelFileError(f"its header has {self[key][:40]!r} for {key}, which cannot be read") from None


def _kernel(header: _Header) -> Kernel:
    if (name := header.value("kernel_type")) not in KERNEL_TYPES:
        raise ModelFileError(f"it is a model of LIBSVM's with the kernel {name[:40]!r}, and not one of LS-GKM's")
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
        raise ModelFileError(f"its header describes no kernel: {error}") from None


def _classes(header: _Header) -> list[int] | None:
    """LIBSVM's score is above 0 for the first label, and ours for the second class. A regression has no labels."""
    if header.value("svm_type") not in ("c_svc", "nu_svc"):
        return None
    labels = header.value("label", lambda text: list(map(int, text.split())))
    if len(labels) != 2:
        raise ModelFileError(f"it has {len(labels)} classes, but a model of LS-GKM's has 2")
    return labels[::-1]


def _support_vectors(lines: Lines) -> tuple[list[str], list[float]]:
    sequences, coefficients = [], []
    for number, line in lines:
        if not line.strip():
            continue
        if not line.endswith(b"\n"):  # nothing else would show that the last sequence has lost its end
            raise ModelFileError(f"its last line has no line break{CUT_OFF}")
        try:
            coefficient, sequence = line.decode("ascii").split()
            coefficients.append(_number(coefficient))
        except ValueError:
            raise ModelFileError(f"line {number} is not a coefficient and a sequence") from None
        sequences.append(sequence)
    return sequences, coefficients


def _number(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number
