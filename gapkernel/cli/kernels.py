"""The flags that build a kernel. They are made from the kernels' own fields and docstrings."""

from __future__ import annotations

import re
from dataclasses import Field, fields
from inspect import getdoc
from typing import Any

import click

import gapkernel
from gapkernel.formats.vectors import read_vectors
from gapkernel.kernels.base import Kernel

KERNELS: dict[str, Any] = {
    re.sub(r"\B([A-Z])", r"-\1", name).lower(): kind
    for name in gapkernel.__all__
    if isinstance(kind := getattr(gapkernel, name), type) and issubclass(kind, Kernel) and kind is not Kernel
}


def parse_length(text: str) -> Any:
    try:
        if ":" in text:
            return {int(n): float(weight) for n, weight in (part.split(":") for part in text.split(","))}
        if range_ := re.fullmatch(r"(\d+)[-,](\d+)", text):
            return int(range_[1]), int(range_[2])
        return "all" if text == "all" else int(text)
    except ValueError:
        raise click.BadParameter("give a number, a range such as 2-5, weights such as 2:0.5,3:1, or all") from None


# By the first name in a field's annotation. A field of any other type is given as text.
_TYPES: dict[str, dict[str, Any]] = {
    "Length": {"type": parse_length, "metavar": "N", "help": "A number, a range 2-5, weights 2:0.5,3:1, or all."},
    "int": {"type": int},
    "float": {"type": float},
    "Tokenizer": {"type": click.Choice(["words"]), "help": "Split at whitespace, not into characters."},
    "Similarity": {"metavar": "FILE", "help": "Soft matches, from word vectors as GloVe's text."},
}


def kernel_flags() -> list[click.Option]:
    """--kernel, and a flag for each parameter of any kernel."""
    owners: dict[str, dict[str, Field[Any]]] = {}
    for name in sorted(KERNELS, key=lambda name: name != "subsequence"):
        for field in fields(KERNELS[name]):
            owners.setdefault(field.name, {})[name] = field
    choice, listed = click.Choice(list(KERNELS), case_sensitive=False), f"One of {', '.join(KERNELS)}.  [subsequence]"
    which = click.Option(["--kernel"], type=choice, default="subsequence", metavar="NAME", help=listed)
    return [which, *(_flag(parameter, by_kernel) for parameter, by_kernel in owners.items())]


def build_kernel(flags: dict[str, Any]) -> Kernel:
    """Take the kernel's flags out of `flags`."""
    name = flags.pop("kernel")
    every = {field.name for kind in KERNELS.values() for field in fields(kind)}
    given = {parameter: value for parameter in sorted(every) if (value := flags.pop(parameter)) is not None}
    own = [field.name for field in fields(KERNELS[name])]
    for parameter in sorted(given.keys() - own):
        raise ValueError(f"the {name} kernel has no {flag_name(parameter)}; it has {', '.join(map(flag_name, own))}")
    if "similarity" in given:
        given["similarity"] = read_vectors(given["similarity"])
    return KERNELS[name](**given)


def flag_name(parameter: str) -> str:
    return "--" + parameter.replace("_", "-")


def _flag(parameter: str, by_kernel: dict[str, Field[Any]]) -> click.Option:
    """Its type and help are those of the first kernel that has it. A default of None leaves each kernel's own."""
    first, field = next(iter(by_kernel.items()))
    annotation, name = re.split(r"\W", str(field.type))[0], flag_name(parameter)
    settings: dict[str, Any] = {"help": _description(KERNELS[first], parameter)} | _TYPES.get(annotation, {})
    settings["help"] += f"  [{_defaults(by_kernel)}]"
    return click.Option([f"{name}/--no-{name[2:]}" if annotation == "bool" else name], default=None, **settings)


def _description(kind: type, parameter: str) -> str:
    """The first sentence that the docstring has on a parameter."""
    found = re.search(rf"^ +{parameter}: (.)(.*?)(\.\s|\.?$)", getdoc(kind) or "", re.MULTILINE)
    return f"{found[1].upper()}{found[2]}." if found else ""


def _defaults(by_kernel: dict[str, Field[Any]]) -> str:
    kernels: dict[str, list[str]] = {}
    for name, field in by_kernel.items():
        default = {True: "on", False: "off"}[field.default] if isinstance(field.default, bool) else field.default
        kernels.setdefault("" if default is None else f": {default}", []).append(name)
    return "; ".join(", ".join(names) + default for default, names in kernels.items())
