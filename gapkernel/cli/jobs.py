"""What `gram` and `nearest` have in common: their flags, and from those a kernel, its input and its output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click
from click import Argument, Choice, Option

from gapkernel.cli.inputs import CASE, READING, given, read_records
from gapkernel.cli.kernels import build_kernel, kernel_flags
from gapkernel.cli.output import Output
from gapkernel.extras import require
from gapkernel.formats.records import Records
from gapkernel.kernels.base import Kernel

RUNNING = [
    Option(["--dtype"], type=Choice(["float64", "float32"]), help="The result's type.  [float64]"),
    Option(["--device"], metavar="NAME", help="auto, cpu, cuda, or a GPU such as cuda:1.  [auto]"),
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
        CASE,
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
        kernel, options = build_kernel(flags), given(flags, RUNNING)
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
        rows, *others = (read_records(path, flags, kernel) for path in paths)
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
