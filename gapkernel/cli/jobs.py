"""The flags that commands share, and the job that they describe: a kernel, its input and its output."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click
from click import Argument, Choice, Option

from gapkernel.cli.inputs import CASE, READING, given, read_records
from gapkernel.cli.kernels import build_kernel, kernel_flags
from gapkernel.cli.output import Output
from gapkernel.core.options import check_options
from gapkernel.extras import require
from gapkernel.formats.records import Records
from gapkernel.kernels.base import Kernel

FORCE = Option(["--force"], is_flag=True, help="Replace an output that exists.")
RUNNING = [
    Option(["--dtype"], type=Choice(["float64", "float32"]), help="The result's type.  [float64]"),
    Option(["--device"], metavar="NAME", help="auto, cpu, cuda, or a GPU such as cuda:1.  [auto]"),
    Option(["--engine"], type=Choice(["auto", "dp", "features"]), help="The method; every one is exact.  [auto]"),
    Option(["--n-jobs"], type=int, help="Threads.  [every CPU]"),
    Option(["--max-memory"], metavar="SIZE", help="Working memory beside the result, such as 2GB."),
    Option(["--client"], metavar="ADDRESS", help="Run on the cluster of this Dask scheduler."),
    Option(["--progress/--no-progress"], default=None, help="A bar with the time left.  [on a terminal, after 2 s]"),
]


def running_options(flags: dict[str, Any]) -> dict[str, Any]:
    """The checked options that the flags give. A Dask client stays connected until the command ends."""
    options = given(flags, RUNNING)
    address = options.pop("client", None)
    options = check_options(options)
    if address:
        options["client"] = click.get_current_context().with_resource(require("distributed", "dask").Client(address))
    return options


def output_flags(formats: Sequence[str]) -> list[Option]:
    return [
        Option(["-o", "--out"], metavar="PATH", help=f"Ending in .{', .'.join(formats)}.  [standard output]"),
        Option(["--out-format"], type=Choice(formats), help="The format, if the name does not tell it."),
        FORCE,
    ]


def job_flags(formats: Sequence[str]) -> list[click.Parameter]:
    return [
        Argument(["file"]),
        Argument(["other"], required=False),
        *output_flags(formats),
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
        """The job of a command's flags. The input is read last, so that a mistake in a flag is reported at once."""
        kernel, inputs = build_kernel(flags), (flags["file"], flags["other"])
        output = Output.checked(
            flags["out"], flags["out_format"], formats, flags["force"], inputs=inputs, dry_run=flags["dry_run"]
        )
        if inputs == ("-", "-"):
            raise ValueError(
                "standard input can be read only once; leave out OTHER to compare its items with each other"
            )
        kernel = kernel.with_options(**running_options(flags))
        rows, *others = (read_records(path, flags, kernel) for path in inputs if path is not None)
        return Job(kernel, rows, others[0] if others else None, output)

    @property
    def columns(self) -> Records:
        return self.rows if self.other is None else self.other

    @property
    def pairs(self) -> int:
        return len(self.rows) * (len(self.rows) + 1) // 2 if self.other is None else len(self.rows) * len(self.other)
