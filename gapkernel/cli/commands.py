"""The commands `gram`, `explain` and `info`, and the job of any command that compares the items of files."""

from __future__ import annotations

import os
import platform
import shutil
import sys
import warnings
from collections.abc import Sequence
from functools import partial
from importlib import metadata
from typing import Any

import click
from click import Argument, Option
from llvmlite.binding import get_host_cpu_name

import gapkernel
from gapkernel.backends.simd.emitter import host
from gapkernel.cli.inputs import INPUT_FLAGS, TEXT_FLAGS, Input, normalised, read_records
from gapkernel.cli.kernels import RUNNING, build_kernel, kernel_flags, use_options
from gapkernel.cli.labels import libsvm_labelled, libsvm_targets
from gapkernel.cli.messages import command, name_items, note, timed
from gapkernel.cli.output import MATRICES, Output, number_cells, output_flags, text_cell
from gapkernel.core.errors import MisreadWarning
from gapkernel.core.options import Options
from gapkernel.explain.explanation import terminal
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


class Job:
    """A kernel, the items of one or two files, and where the result goes."""

    def __init__(self, flags: dict[str, Any], formats: Sequence[str]) -> None:
        """The input is read last, so that a mistake in a flag is reported at once."""
        self.kernel, self.output = build_kernel(flags), Output(flags["out"], flags["out_format"], formats)
        if flags["file"] == flags["other"] == "-":
            raise ValueError(
                "standard input can be read only once; leave out OTHER to compare its items with each other"
            )
        use_options(flags)
        self.rows = read_records(flags["file"], flags, self.kernel).named("X")
        self.other = None if flags["other"] is None else read_records(flags["other"], flags, self.kernel).named("Y")

    @property
    def columns(self) -> Input:
        return self.rows if self.other is None else self.other

    @property
    def pairs(self) -> int:
        return len(self.rows) * (len(self.rows) + 1) // 2 if self.other is None else len(self.rows) * len(self.other)


@command(*job_flags(MATRICES))
@click.option(
    "--extend", is_flag=True, help="Grow a .zarr that holds the first of these items, at the new entries' cost."
)
def gram(extend: bool, **flags: Any) -> None:
    """The matrix of FILE's items against OTHER's, or against each other.

    Each is a file, a folder of text files, or - for standard input. Running the same command again resumes a .zarr.
    """
    job = Job(flags, MATRICES)
    output = job.output
    if extend and output.format != "zarr":
        raise ValueError("only a stored matrix can grow; give --out a name that ends in .zarr, or leave out --extend")
    if extend and flags["force"]:
        raise ValueError("a matrix is either grown or replaced; leave out --extend or --force")
    if flags["dry_run"]:
        return click.echo(f"{job.kernel._expression()}\n{job.kernel.plan(job.rows, job.other)}")
    if output.format == "libsvm":  # the training records are the columns, and in a square also the rows
        kept = libsvm_labelled(job.columns)
        job.rows, job.other = (kept.named("X"), None) if job.other is None else (job.rows, kept.named("Y"))
        targets = libsvm_targets(job.rows, job.columns)
    # A resumed matrix computes only some of its pairs, so it has no rate.
    resumed = output.format == "zarr" and output.path is not None and output.path.exists()
    K, timing = timed(lambda: _matrix(job, flags["force"], extend), None if resumed else job.pairs)
    if output.format == "libsvm":
        output.write_libsvm(K, targets)
    elif output.format not in ("npy", "zarr"):
        rows = ([text_cell(name), *number_cells(values)] for name, values in zip(job.rows.ids, K, strict=True))
        output.write(["id", *job.columns.ids], rows, room=10, columns=max(shutil.get_terminal_size().columns // 12, 2))
    note(f"{len(job.rows):,} × {len(job.columns):,} matrix {timing}")


@command(*kernel_flags(), *TEXT_FLAGS)
@click.argument("s")
@click.argument("t")
@click.option("--top", type=int, default=10, help="How many shared features to list.  [10]")
@click.option("--color/--no-color", default=None, help="Shade the text, or put bars under it.  [on a terminal]")
def explain(s: str, t: str, top: int, color: bool | None, **flags: Any) -> None:
    """Why the texts or bracketed trees S and T are alike."""
    name_items("X", lambda _: "S")
    name_items("Y", lambda _: "T")
    s, t = normalised([s, t], flags)
    kernel = build_kernel(flags)
    with warnings.catch_warnings(action="default", category=MisreadWarning):  # two texts may well lack a listed token
        explanation = kernel.explain(s, t, top=top)
    if color is None:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    click.echo(terminal(explanation, color, shutil.get_terminal_size().columns), color=color)


@command()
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
