"""The commands `gram`, `explain` and `info`, and the job of any command that compares the items of files."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import metadata
from typing import Any

import click
from click import Argument, Option
from llvmlite.binding import get_host_cpu_name

import gapkernel
from gapkernel.backends.simd.emitter import host
from gapkernel.cli.inputs import INPUT_FLAGS, TEXT_FLAGS, input_name, name_records, normalised, read_records, taken
from gapkernel.cli.kernels import RUNNING, build_kernel, kernel_flags, running_options
from gapkernel.cli.labels import libsvm_labelled, libsvm_targets
from gapkernel.cli.messages import Command, name_items, note, timed
from gapkernel.cli.output import MATRICES, Output, output_flags, table_preview
from gapkernel.core.errors import MisreadWarning
from gapkernel.core.options import Options
from gapkernel.formats.records import Records
from gapkernel.formats.writing import matrix_rows, write_libsvm, write_table
from gapkernel.kernels.base import Kernel
from gapkernel.tiles.store import store_matrix

PACKAGES = (
    "numpy",
    "numba",
    "llvmlite",
    "scipy",
    "scikit-learn",
    "zarr",
    "dask",
    "biopython",
    "pyarrow",
    "openpyxl",
    "matplotlib",
)


def job_flags(formats: Sequence[str]) -> list[click.Parameter]:
    return [
        Argument(["file"]),
        Argument(["other"], required=False),
        *output_flags(formats),
        Option(["--dry-run"], is_flag=True, help="Print the plan, and compute nothing."),
        *kernel_flags(),
        *INPUT_FLAGS,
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
        kernel, output = build_kernel(flags), Output.of(flags, formats)
        if flags["file"] == flags["other"] == "-":
            raise ValueError(
                "standard input can be read only once; leave out OTHER to compare its items with each other"
            )
        kernel = kernel.with_options(**running_options(flags))
        rows, other = read_records(flags["file"], flags, kernel), None
        name_records("X", (flags["file"], rows))
        if flags["other"] is not None:
            other = read_records(flags["other"], flags, kernel)
            name_records("Y", (flags["other"], other))
        return Job(kernel, rows, other, output)

    @property
    def columns(self) -> Records:
        return self.rows if self.other is None else self.other

    @property
    def pairs(self) -> int:
        return len(self.rows) * (len(self.rows) + 1) // 2 if self.other is None else len(self.rows) * len(self.other)


@click.command(cls=Command, params=job_flags(MATRICES))
@click.option(
    "--extend", is_flag=True, help="Grow a .zarr that holds the first of these items, at the new entries' cost."
)
def gram(extend: bool, **flags: Any) -> None:
    """The matrix of FILE's items against OTHER's, or against each other.

    Each is a file, a folder of text files, or - for standard input. Running the same command again resumes a .zarr.
    """
    job = Job.of(flags, MATRICES)
    output = job.output
    if extend and output.format != "zarr":
        raise ValueError("only a stored matrix can grow; give --out a name that ends in .zarr, or leave out --extend")
    if extend and flags["force"]:
        raise ValueError("a matrix is either grown or replaced; leave out --extend or --force")
    if flags["dry_run"]:
        return click.echo(f"{job.kernel._expression()}\n{job.kernel.plan(job.rows, job.other)}")
    if output.format == "libsvm":
        job = _labelled_for_libsvm(job, flags)
        targets = libsvm_targets(job.rows, job.columns, input_name(flags["file"]))
    # A resumed matrix computes only some of its pairs, so it has no rate.
    resumed = output.format == "zarr" and output.path is not None and output.path.exists()
    K, timing = timed(lambda: _matrix(job, flags["force"], extend), None if resumed else job.pairs)
    if output.format is None:
        columns = max(shutil.get_terminal_size().columns // 12, 2)
        click.echo(table_preview(matrix_rows(K, job.rows, job.columns), room=10, columns=columns))
    elif output.format not in ("npy", "zarr"):
        with output.opened() as file:
            if output.format == "libsvm":
                write_libsvm(file, K, targets)
            else:
                write_table(file, matrix_rows(K, job.rows, job.columns), output.format)
    note(f"{len(job.rows):,} × {len(job.columns):,} matrix {timing}")


@click.command(cls=Command, params=[*kernel_flags(), *TEXT_FLAGS])
@click.argument("s")
@click.argument("t")
@click.option("--top", type=int, default=10, help="How many shared features to list.  [10]")
@click.option("--color/--no-color", default=None, help="Shade the text, or put bars under it.  [on a terminal]")
def explain(s: str, t: str, top: int, color: bool | None, **flags: Any) -> None:
    """Why the texts or bracketed trees S and T are alike."""
    from gapkernel.explain.explanation import terminal

    name_items("X", lambda _: "S")
    name_items("Y", lambda _: "T")
    s, t = normalised([s, t], flags)
    kernel = build_kernel(flags)
    with warnings.catch_warnings(action="default", category=MisreadWarning):  # two texts may well lack a listed token
        explanation = kernel.explain(s, t, top=top)
    if color is None:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    click.echo(terminal(explanation, color, shutil.get_terminal_size().columns), color=color)


@click.command(cls=Command)
def info() -> None:
    """Versions, the CPU's vectors, and GPUs."""
    vectors = f"{host().vector_bytes * 8}-bit: {host().lanes('float64')} float64 or {host().lanes('float32')} float32"
    facts = {
        "gapkernel": gapkernel.__version__,
        "python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        **{package: _version(package) for package in PACKAGES},
        "cupy": _version("cupy-cuda13x", "cupy-cuda12x", "cupy"),
        "cpu": get_host_cpu_name(),
        "threads": Options().threads,
        "vectors": vectors,
        "gpus": ", ".join(device for device in gapkernel.devices() if device != "cpu") or "none",
    }
    click.echo("\n".join(f"{name:14}{fact}" for name, fact in facts.items()))


def _labelled_for_libsvm(job: Job, flags: dict[str, Any]) -> Job:
    """The job without the training records that have no label. They are the columns, and in a square also the rows."""
    side, path = ("X", flags["file"]) if job.other is None else ("Y", flags["other"])
    places = libsvm_labelled(job.columns, input_name(path))
    name_records(side, (path, job.columns), places=places)
    kept = taken(job.columns, places)
    return replace(job, rows=kept) if job.other is None else replace(job, other=kept)


def _matrix(job: Job, force: bool, extend: bool) -> Any:
    """The matrix, or None if it went to a Zarr array. That and a .npy are filled on disk, and never held in memory."""
    fill = partial(job.kernel.gram, job.rows, job.other)
    if extend:
        return fill(out=job.output.path, extend=True)
    if job.output.path and job.output.format == "zarr":
        return store_matrix(lambda path: fill(out=path), job.output.path, replace=force)
    return fill(out=job.output.path if job.output.format == "npy" else None)


def _version(*packages: str) -> str:
    return next((found.version for name in packages for found in metadata.distributions(name=name)), "not installed")
