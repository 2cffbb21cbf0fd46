"""The flags that build a kernel. They are made from the kernels' own fields and docstrings."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from inspect import getdoc
from typing import Any

import click

import gapkernel
from gapkernel.cli.kernel_values import parse_center, parse_length, read_scores, read_similarity, read_token_weights
from gapkernel.kernels.base import Kernel

# A kernel with a parameter that has no default, such as the function of `Features`, can be built only in Python.
KERNELS: dict[str, Any] = {
    re.sub(r"(?<=[a-z])(?=[A-Z])", "-", name).lower(): kind
    for name in gapkernel.__all__
    if isinstance(kind := getattr(gapkernel, name), type) and issubclass(kind, Kernel) and kind is not Kernel
    if all(field.default is not MISSING for field in fields(kind))
}

# The settings of a flag, by the first name in its field's annotation. A field of any other type is given as text.
_BY_TYPE: dict[str, dict[str, Any]] = {
    "Length": {"type": parse_length, "metavar": "N", "help": "A number, a range 2-5, weights 2:0.5,3:1, or all."},
    "int": {"type": int},
    "float": {"type": float},
}
# The settings of the flags that their type does not describe, by parameter.
_BY_NAME: dict[str, dict[str, Any]] = {
    "tokenizer": {
        "type": click.Choice(["characters", "words", "smiles"]),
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
    "estimate": {"type": click.Choice(["none", "full", "truncated"]), "help": "LS-GKM's -t 0, -t 1 or -t 2."},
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


def kernel_flags() -> list[click.Option]:
    """--kernel, a flag for each parameter of any kernel, and the flags that wrap a kernel in another."""
    owners: dict[str, dict[str, Field[Any]]] = {}
    for name in sorted(KERNELS, key=lambda name: name != "subsequence"):
        for field in fields(KERNELS[name]):
            owners.setdefault(field.name, {})[name] = field
    choice, listed = click.Choice(list(KERNELS), case_sensitive=False), f"One of {', '.join(KERNELS)}.  [subsequence]"
    return [
        click.Option(["--kernel"], type=choice, default="subsequence", metavar="NAME", help=listed),
        *(_flag(parameter, by_kernel) for parameter, by_kernel in owners.items()),
        click.Option(["--tanimoto"], is_flag=True, help="Use K(s, t) / (K(s, s) + K(t, t) - K(s, t))."),
        click.Option(["--rbf"], type=float, metavar="GAMMA", help="Use exp(GAMMA (K(s, t) - K(s, s)/2 - K(t, t)/2))."),
    ]


def build_kernel(flags: dict[str, Any]) -> Kernel:
    """The kernel that `flags` describe. Its flags are taken out of `flags`."""
    name, tanimoto, gamma = flags.pop("kernel"), flags.pop("tanimoto"), flags.pop("rbf")
    every = {field.name for kind in KERNELS.values() for field in fields(kind)}
    given = {parameter: value for parameter in sorted(every) if (value := flags.pop(parameter)) is not None}
    own = [field.name for field in fields(KERNELS[name])]
    for parameter in sorted(given.keys() - own):
        raise ValueError(f"the {name} kernel has no {flag_name(parameter)}; it has {', '.join(map(flag_name, own))}")
    kernel = KERNELS[name](**{key: _READERS[key](value) if key in _READERS else value for key, value in given.items()})
    kernel = kernel.tanimoto() if tanimoto else kernel
    return kernel if gamma is None else kernel.rbf(gamma)


def flag_name(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _flag(parameter: str, by_kernel: dict[str, Field[Any]]) -> click.Option:
    """A parameter's flag, with the type and help of the first kernel that has it.

    The flag's default is None, which leaves each kernel its own default.
    """
    first, field = next(iter(by_kernel.items()))
    annotation, name = re.split(r"\W", str(field.type))[0], flag_name(parameter)
    settings: dict[str, Any] = {"help": _description(KERNELS[first], parameter)}
    settings |= _BY_NAME.get(parameter) or _BY_TYPE.get(annotation, {})
    settings["help"] += f"  [{_defaults(by_kernel)}]"
    return click.Option([f"{name}/--no-{name[2:]}" if annotation == "bool" else name], default=None, **settings)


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
