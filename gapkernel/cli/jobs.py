"""What `gram` and `nearest` have in common: their flags, and from those a kernel, its input and its output."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import click
from click import Argument, Choice, Option

from gapkernel.cli.kernels import build_kernel, kernel_flags
from gapkernel.cli.messages import input_name, note
from gapkernel.cli.output import Output
from gapkernel.encoding.trees import Tree
from gapkernel.extras import require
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
RUNNING = [
    Option(["--dtype"], type=Choice(["float64", "float32"]), help="The result's type.  [float64]"),
    Option(["--device"], metavar="NAME", help="auto, cpu, cuda, or a card such as cuda:1.  [auto]"),
    Option(["--engine"], type=Choice(["auto", "dp", "features"]), help="All are exact.  [auto]"),
    Option(["--n-jobs"], type=int, help="Threads.  [every CPU]"),
    Option(["--max-memory"], metavar="SIZE", help="Working memory beside the result, such as 2GB."),
    Option(["--client"], metavar="ADDRESS", help="Run on the cluster of this Dask scheduler."),
    Option(["--progress/--no-progress"], default=None, help="A bar with the time left.  [on a terminal, after 2 s]"),
]


def job_flags(formats: Sequence[str]) -> list[click.Parameter]:
    return [
        Argument(["file"]),
        Argument(["other"], required=False),
        Option(["-o", "--out"], metavar="PATH", help=f"Ending in .{', .'.join(formats)}.  [standard output]"),
        Option(["--out-format"], type=Choice(formats), help="Where the name does not tell it."),
        Option(["--force"], is_flag=True, help="Replace an output that exists."),
        Option(["--dry-run"], is_flag=True, help="Print the plan, and compute nothing."),
        *kernel_flags(),
        *READING,
        Option(["--case"], type=Choice(["upper", "lower"]), help="Convert text to this case, as masked DNA needs."),
        *RUNNING,
    ]


@dataclass(frozen=True)
class Job:
    kernel: Kernel  # with the options that were given
    rows: Records
    other: Records | None
    output: Output

    @staticmethod
    def of(flags: dict[str, Any], formats: Sequence[str]) -> Job:
        """The quick checks come first, and the files last."""
        kernel, options = build_kernel(flags), _given(flags, RUNNING)
        address = options.pop("client", None)
        kernel = kernel.with_options(**options)
        output = Output.checked(flags["out"], flags["out_format"], formats, flags["force"] or flags["dry_run"])
        if flags["file"] == flags["other"] == "-":
            raise ValueError(
                "standard input can be read only once; leave out OTHER to compare its items with each other"
            )
        paths = [path for path in (flags["file"], flags["other"]) if path is not None]
        if output.path and output.path.exists() and any(path != "-" and output.path.samefile(path) for path in paths):
            raise ValueError(f"{output.path} is an input; choose another out=")
        rows, *others = (_records(path, flags, kernel) for path in paths)
        if address:
            client = require("distributed", "dask").Client(address)
            kernel = kernel.with_options(client=click.get_current_context().with_resource(client))
        return Job(kernel, rows, others[0] if others else None, output)

    @property
    def columns(self) -> Records:
        return self.rows if self.other is None else self.other

    @property
    def pairs(self) -> int:
        return len(self.rows) * (len(self.rows) + 1) // 2 if self.other is None else len(self.rows) * len(self.other)


def _records(path: str, flags: dict[str, Any], kernel: Kernel) -> Records:
    records = read(path, **_given(flags, READING))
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


def _given(flags: dict[str, Any], options: Sequence[Option]) -> dict[str, Any]:
    return {option.name: flags[option.name] for option in options if option.name and flags[option.name] is not None}
