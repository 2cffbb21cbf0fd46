"""The flags that build a kernel, which are made from the kernels' own fields and docstrings, and those of its options.

A parameter is written as text, or as the name of a file that holds it.
"""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from inspect import getdoc
from pathlib import Path
from typing import Any

import click
import numpy as np
from click import Choice, Option

import gapkernel
from gapkernel.cli.inputs import given
from gapkernel.core.errors import MisreadWarning
from gapkernel.encoding.similarity import Similarity
from gapkernel.extras import require
from gapkernel.formats.reading import read
from gapkernel.formats.records import ReadError, shown
from gapkernel.formats.vectors import read_vectors, with_composed
from gapkernel.kernels.base import Kernel

# A kernel with a parameter that has no default, such as the function of `Features`, can be built only in Python.
KERNELS: dict[str, Any] = {
    re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower(): kind
    for name in gapkernel.__all__
    if isinstance(kind := getattr(gapkernel, name), type) and issubclass(kind, Kernel) and kind is not Kernel
    if all(field.default is not MISSING for field in fields(kind))
}

RUNNING = [
    Option(["--dtype"], type=Choice(["float64", "float32"]), help="The result's type.  [float64]"),
    Option(["--device"], metavar="NAME", help="auto, cpu, cuda, or a GPU such as cuda:1.  [auto]"),
    Option(["--engine"], type=Choice(["auto", "dp", "features"]), help="The method; every one is exact.  [auto]"),
    Option(["--n-jobs"], type=int, help="Threads.  [every CPU]"),
    Option(["--max-memory"], metavar="SIZE", help="Working memory beside the result, such as 2GB."),
    Option(["--client"], metavar="ADDRESS", help="Run on the cluster of this Dask scheduler."),
    Option(["--progress/--no-progress"], default=None, help="A bar with the time left.  [on a terminal, after 2 s]"),
]


def parse_length(text: str) -> Any:
    try:
        if ":" in text:
            return {int(n): float(weight) for n, weight in (part.split(":") for part in text.split(","))}
        if range_ := re.fullmatch(r"(\d+)[-,](\d+)", text):
            return int(range_[1]), int(range_[2])
        return "all" if text == "all" else int(text)
    except ValueError:
        raise click.BadParameter("give a number, a range such as 2-5, weights such as 2:0.5,3:1, or all") from None


def parse_center(text: str) -> tuple[int, float]:
    try:
        peak, half_life = text.split(",")
        return int(peak), int(half_life) if half_life.isdecimal() else float(half_life)
    except ValueError:
        raise click.BadParameter("give LS-GKM's M and H with a comma between them, such as 50,50") from None


def read_token_weights(path: str) -> dict[str, float]:
    """A token and its factor on each line. The last tab or space parts them, so a token may itself be a space."""
    weights: dict[str, float] = {}
    for line in read(path, format="lines"):
        try:
            _, token, number, _ = re.split(r"^(.+)[\t ](\S+)\s*$", line)
            token, weight = token.strip() or token, float(number)
        except ValueError:
            raise ReadError(
                f"{path}: {shown(line)} is not a token and a number; give each line a token, a tab and its factor"
            ) from None
        if token in weights:
            raise ReadError(f"{path}: {shown(token)} is listed twice; give each token one factor")
        weights[token] = weight
    return with_composed(weights)


def read_similarity(name: str) -> Similarity:
    """The similarity of a substitution matrix that has this name, or of the word vectors in this file."""
    from Bio.Align import substitution_matrices

    named = name.upper() in substitution_matrices.load() and not Path(name).exists()
    return Similarity.from_scores(name.upper()) if named else read_vectors(name)


def read_scores(name: str) -> str | tuple[Any, np.ndarray]:
    """A substitution matrix from a file in NCBI's layout. What names no file is left as the name of a matrix."""
    if not (path := Path(name).expanduser()).is_file():
        return name
    from Bio.Align import substitution_matrices

    try:
        with path.open(encoding="utf-8-sig") as file:
            matrix = substitution_matrices.read(file)
        return list(matrix.alphabet), np.array(matrix)
    except (ValueError, LookupError, AssertionError, StopIteration, UnboundLocalError):
        raise ReadError(
            f"{name} is not a substitution matrix; give it a line of symbols, then a line for each symbol "
            f"with that symbol and its scores, as NCBI's BLOSUM62 file has"
        ) from None


# The settings of a flag, by the first name in its field's annotation. A field of any other type is given as text.
_BY_TYPE: dict[str, dict[str, Any]] = {
    "Length": {"type": parse_length, "metavar": "N", "help": "A number, a range 2-5, weights 2:0.5,3:1, or all."},
    "int": {"type": int},
    "float": {"type": float},
}
# The settings of the flags that their type does not describe, by parameter.
_BY_NAME: dict[str, dict[str, Any]] = {
    "tokenizer": {
        "type": Choice(["characters", "words", "smiles"]),
        "help": "Split text into characters, at whitespace, or into the atoms and bonds of SMILES.",
    },
    "similarity": {"metavar": "FILE|NAME", "help": "Soft matches: word vectors as GloVe's text, or such as BLOSUM62."},
    "match_weights": {"metavar": "FILE", "help": "A token on each line, with its factor when it is matched."},
    "gap_weights": {"metavar": "FILE", "help": "A token on each line, with its factor when it is skipped."},
    "scores": {"metavar": "NAME|FILE", "help": "A substitution matrix: a name such as PAM250, or a file as NCBI's."},
    "unknown": {
        "metavar": "RULE",
        "help": "For a symbol outside the alphabet: error, skip its windows, or read it as A.",
    },
    "alphabet": {"metavar": "SYMBOLS", "help": "The symbols that items may hold, such as ACGT."},
    "ignore_case": {"help": "Read upper and lower case alike."},
    "estimate": {"type": Choice(["none", "full", "truncated"]), "help": "LS-GKM's -t 0, -t 1 or -t 2."},
    "center": {"type": parse_center, "metavar": "M,H", "help": "Weigh the middle more, as LS-GKM's -t 4 -M M -H H."},
}
# What turns a flag's text into its parameter, once the kernel is known to have that parameter.
_READERS: dict[str, Callable[[str], Any]] = {
    "tokenizer": lambda name: None if name == "characters" else name,
    "estimate": lambda name: None if name == "none" else name,
    "similarity": read_similarity,
    "match_weights": read_token_weights,
    "gap_weights": read_token_weights,
    "scores": read_scores,
}
_BY_TOKEN = ("similarity", "match_weights", "gap_weights")


def kernel_flags() -> list[Option]:
    """--kernel, a flag for each parameter of any kernel, and the flags that wrap a kernel in another."""
    owners: dict[str, dict[str, Field[Any]]] = {}
    for name in sorted(KERNELS, key=lambda name: name != "subsequence"):
        for field in fields(KERNELS[name]):
            owners.setdefault(field.name, {})[name] = field
    choice, listed = Choice(list(KERNELS), case_sensitive=False), f"One of {', '.join(KERNELS)}.  [subsequence]"
    return [
        Option(["--kernel"], type=choice, default="subsequence", metavar="NAME", help=listed),
        *(_flag(parameter, by_kernel) for parameter, by_kernel in owners.items()),
        Option(["--tanimoto"], is_flag=True, help="Use K(s, t) / (K(s, s) + K(t, t) - K(s, t))."),
        Option(["--rbf"], type=float, metavar="GAMMA", help="Use exp(GAMMA (K(s, t) - K(s, s)/2 - K(t, t)/2))."),
    ]


def build_kernel(flags: dict[str, Any]) -> Kernel:
    """The kernel that `flags` describe.

    `word_lists` is put in `flags`, with the files of words that were given to a kernel whose tokenizer was left out.
    """
    warnings.simplefilter("error", MisreadWarning)  # until the command ends. A saved model is used as it is.
    name, tanimoto, gamma = flags["kernel"], flags["tanimoto"], flags["rbf"]
    chosen = given(flags, sorted({field.name for kind in KERNELS.values() for field in fields(kind)}))
    own = [field.name for field in fields(KERNELS[name])]
    for parameter in sorted(chosen.keys() - own):
        raise ValueError(f"the {name} kernel has no {flag_name(parameter)}; it has {', '.join(map(flag_name, own))}")
    kernel = KERNELS[name](**{key: _READERS[key](value) if key in _READERS else value for key, value in chosen.items()})
    if "tokenizer" in own and "tokenizer" not in chosen:
        flags["word_lists"] = [chosen[key] for key in _BY_TOKEN if key in chosen and _lists_words(getattr(kernel, key))]
    kernel = kernel.tanimoto() if tanimoto else kernel
    return kernel if gamma is None else kernel.rbf(gamma)


def _lists_words(parameter: Any) -> bool:
    tokens: Any = parameter._symbols if isinstance(parameter, Similarity) else parameter
    return 2 * sum(len(token) > 1 for token in tokens) > len(tokens)


def use_options(flags: dict[str, Any]) -> None:
    """Make the options that the flags give the defaults, and keep any Dask client connected, until the command ends."""
    context, options = click.get_current_context(), given(flags, (option.name for option in RUNNING))
    address = options.pop("client", None)
    context.with_resource(gapkernel.options(**options))
    if address:
        client = context.with_resource(require("distributed", "dask").Client(address))
        context.with_resource(gapkernel.options(client=client))


def flag_name(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _flag(parameter: str, by_kernel: dict[str, Field[Any]]) -> Option:
    """A parameter's flag, with the type and help of the first kernel that has it.

    The flag's default is None, which leaves each kernel its own default.
    """
    first, field = next(iter(by_kernel.items()))
    annotation, name = re.split(r"\W", str(field.type))[0], flag_name(parameter)
    settings: dict[str, Any] = {"help": _description(KERNELS[first], parameter)}
    settings |= _BY_NAME.get(parameter) or _BY_TYPE.get(annotation, {})
    settings["help"] += f"  [{_defaults(by_kernel)}]"
    return Option([f"{name}/--no-{name[2:]}" if annotation == "bool" else name], default=None, **settings)


def _description(kind: type, parameter: str) -> str:
    """The first sentence that the kernel's docstring has on a parameter, which may run over several lines."""
    unwrapped = re.sub(r"\n {8,}", " ", getdoc(kind) or "")
    found = re.search(rf"^ +(?:\w+, )*{parameter}(?:, \w+)*: (.)(.*?)(\.\s|\.?$)", unwrapped, re.MULTILINE)
    return f"{found[1].upper()}{found[2]}." if found else ""


def _defaults(by_kernel: dict[str, Field[Any]]) -> str:
    """The kernels that have a parameter, grouped by their default for it."""
    kernels: dict[str, list[str]] = {}
    for name, field in by_kernel.items():
        default = {True: "on", False: "off"}[field.default] if isinstance(field.default, bool) else field.default
        kernels.setdefault("" if default is None else f": {default}", []).append(name)
    return "; ".join(", ".join(names) + default for default, names in kernels.items())
