"""The flags that say how a file is read, and reading one by them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from click import Choice, Option

from gapkernel.cli.messages import input_name, note
from gapkernel.encoding.trees import Tree
from gapkernel.formats.reading import FORMATS, read
from gapkernel.formats.records import Records, shown
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.trees import TreeKernel

READING = [
    Option(["--format"], metavar="NAME", help=f"One of {', '.join(FORMATS)}; add .gz for gzip.  [by extension]"),
    Option(["--column"], metavar="NAME", help="The column of items.  [text, sequence, smiles, tree or tokens]"),
    Option(["--label"], metavar="NAME", help="The column of labels.  [label]"),
    Option(["--id"], metavar="NAME", help="The column of ids.  [id]"),
    Option(["--encoding"], metavar="NAME", help="Such as cp1252 or utf-16.  [utf-8]"),
    Option(["--delimiter"], metavar="CHARACTER", help="What stands between cells, or tab."),
    Option(["--header/--no-header"], default=None, help="Without one, columns are named 1, 2 and so on."),
    Option(["--skip"], type=int, help="Lines to pass over first, such as a title."),
]
CASE = Option(["--case"], type=Choice(["upper", "lower"]), help="Convert text to this case, as masked DNA needs.")


def read_records(path: str, flags: dict[str, Any], kernel: Kernel) -> Records:
    records = read(path, **given(flags, READING))
    if not records:
        raise ValueError(f"{input_name(path)} has no records")
    if isinstance(records.items[0], Tree) and not isinstance(kernel, TreeKernel):
        raise ValueError(f"{input_name(path)} holds trees; pass kernel='subset-tree', partial-tree or subtree")
    for name, count in Counter(records.ids).most_common(1):
        if count > 1:
            note(f"Warning: {count:,} records of {input_name(path)} have the id {shown(name)}")
    if flags["case"] is None:
        return records
    if not all(isinstance(item, str) for item in records):
        raise ValueError(f"{input_name(path)} holds trees or arrays, not text; leave out case=")
    return replace(records, items=list(map(getattr(str, flags["case"]), records)))


def given(flags: dict[str, Any], options: Sequence[Option]) -> dict[str, Any]:
    return {option.name: flags[option.name] for option in options if option.name and flags[option.name] is not None}
