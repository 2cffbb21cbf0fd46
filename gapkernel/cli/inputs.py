"""The flags that say how a file is read, and reading one by them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from click import BadParameter, Choice, Option, get_current_context

from gapkernel.cli.messages import name_items, note
from gapkernel.encoding.trees import Tree
from gapkernel.formats.choosing import FORMATS
from gapkernel.formats.dependencies import SHAPES
from gapkernel.formats.reading import BATCH_RECORDS, read, read_batches
from gapkernel.formats.records import Records, shown
from gapkernel.kernels.algebra import On
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.trees import TreeKernel


def _columns(context: Any, option: Any, names: tuple[str, ...]) -> str | tuple[str, ...] | None:
    return names[0] if len(names) == 1 else names or None


def _conditions(context: Any, option: Any, conditions: tuple[str, ...]) -> dict[str, list[str]] | None:
    wanted: dict[str, list[str]] = {}
    for key, equals, value in (condition.partition("=") for condition in conditions):
        if not (key.strip() and equals) or key.endswith(("!", "<", ">")):
            raise BadParameter("give a column and the value to keep, such as split=train")
        wanted.setdefault(key.strip(), []).append(value)
    return wanted or None


READING = [
    Option(
        ["--format"],
        metavar="NAME",
        help=f"One of {', '.join(FORMATS)}; add .gz, .bz2, .xz, .zst or .zip to unpack.  [by extension]",
    ),
    Option(
        ["--column"],
        metavar="NAME",
        multiple=True,
        callback=_columns,
        help="The column of items. Repeat it for several of CoNLL's.  [text, sequence, smiles, tree or tokens]",
    ),
    Option(["--label"], metavar="NAME", help="The column of labels.  [label]"),
    Option(["--id"], metavar="NAME", help="The column of ids.  [id]"),
    Option(["--encoding"], metavar="NAME", help="Such as cp1252 or utf-16.  [utf-8]"),
    Option(["--delimiter"], metavar="CHARACTER", help="What stands between cells, or tab."),
    Option(["--header/--no-header"], default=None, help="Without one, columns are named 1, 2 and so on."),
    Option(["--skip"], type=int, help="Lines to pass over first, such as a title."),
    Option(
        ["--where"],
        metavar="KEY=VALUE",
        multiple=True,
        callback=_conditions,
        help="Keep the records with this value, such as split=train. Repeat it for more values or keys.",
    ),
    Option(["--sheet"], metavar="NAME", help="A workbook's sheet, or the key of the records in a JSON object."),
    Option(["--shape"], type=Choice(SHAPES, case_sensitive=False), help="What a CoNLL-U sentence becomes.  [plain]"),
]
CASE = Option(["--case"], type=Choice(["upper", "lower"]), help="Convert text to this case, as masked DNA needs.")
INPUT_FLAGS = [*READING, CASE]


def read_records(path: str, flags: dict[str, Any], kernel: Kernel) -> Records:
    """The whole file, read as the flags say and checked against the kernel that is to compare its items."""
    records = _checked(read(path, **given(flags, READING)), path, flags, kernel)
    for name, count in Counter(records.ids).most_common(1):
        if count > 1:
            note(f"Warning: {count:,} records of {input_name(path)} have the id {shown(name)}")
    return records


def read_record_batches(
    path: str, flags: dict[str, Any], kernel: Kernel, size: int = BATCH_RECORDS
) -> Iterator[Records]:
    """`read_records` a batch at a time. It does not look for repeated ids, since that would mean keeping them all."""
    batches = read_batches(path, size=size, **given(flags, READING))
    for batch in chain([next(batches, Records([], []))], batches):
        yield _checked(batch, path, flags, kernel)


def input_name(path: str) -> str:
    return "standard input" if path == "-" else path


def name_records(side: str, *files: tuple[str, Records]) -> None:
    """Tell messages that the items of `side` are the records of these paths, one file after the other."""
    kept = "those that --where keeps from " if get_current_context().params.get("where") else ""

    def name(index: int) -> str:
        for path, records in files:
            if index < len(records):
                return f"record {records.start + index + 1} of {kept}{input_name(path)}"
            index -= len(records)
        return "an item"

    name_items(side, name)


def _checked(records: Records, path: str, flags: dict[str, Any], kernel: Kernel) -> Records:
    if not records:
        raise ValueError(f"{input_name(path)} has no records")
    parts = list(_parts(kernel))
    if isinstance(records[0], Tree) and not any(isinstance(part, TreeKernel) for part in parts):
        raise ValueError(
            f"{input_name(path)} holds trees; pass --kernel subset-tree, partial-tree or subtree, "
            f"or for the words of CoNLL-U --shape sequence"
        )
    if isinstance(records[0], dict) and not any(isinstance(part, On) for part in parts):
        raise ValueError("several columns need a kernel for each, which only Python can build; pass --column once")
    if flags["case"] is None:
        return records
    if not all(isinstance(item, str) for item in records):
        raise ValueError(f"{input_name(path)} holds trees or arrays, not text; leave out --case")
    return replace(records, items=list(map(getattr(str, flags["case"]), records)))


def _parts(kernel: Kernel) -> Iterator[Kernel]:
    """The kernel and those that it is built from."""
    yield kernel
    for value in vars(kernel).values():
        if isinstance(value, Kernel):
            yield from _parts(value)


def given(flags: dict[str, Any], options: Sequence[Option]) -> dict[str, Any]:
    return {option.name: flags[option.name] for option in options if option.name and flags[option.name] is not None}
