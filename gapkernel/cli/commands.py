"""The `gapkernel` command itself, with `gram`, `explain` and `info`."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from functools import partial
from importlib import metadata
from typing import Any

import click
from llvmlite.binding import get_host_cpu_name

import gapkernel
from gapkernel.backends.simd.emitter import host
from gapkernel.cli.jobs import Job, job_flags
from gapkernel.cli.kernels import build_kernel, kernel_flags
from gapkernel.cli.messages import Command, note, timed
from gapkernel.cli.output import MATRICES
from gapkernel.cli.previews import matrix_preview
from gapkernel.cli.search import duplicates, nearest
from gapkernel.core.options import Options
from gapkernel.formats.writing import libsvm_targets, matrix_rows, write_libsvm, write_table
from gapkernel.tiles.disk.replacing import store_matrix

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


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(gapkernel.__version__, prog_name="gapkernel")
def main() -> None:
    """Fast, exact Gram matrices of string, set and tree kernels."""


@main.command(cls=Command, params=job_flags(MATRICES))
def gram(**flags: Any) -> None:
    """The matrix of FILE's items against OTHER's, or against each other.

    Each is a file, a folder of text files, or - for standard input. Running the same command again resumes a .zarr.
    """
    job = Job.of(flags, MATRICES)
    output = job.output
    if flags["dry_run"]:
        return click.echo(f"{job.kernel._expression()}\n{job.kernel.plan(job.rows, job.other)}")
    if output.format == "libsvm":
        targets, classes = libsvm_targets(job.rows, job.columns)
        if job.rows.labels is None:
            note("Warning: there are no labels, so each row's is 0; name their column with --label")
        elif classes:
            note(f"Classes: {', '.join(f'{number} = {label}' for label, number in classes.items())}")
    # A resumed matrix computes only some of its pairs, so it has no rate.
    resumed = output.format == "zarr" and output.path is not None and output.path.exists()
    K, timing = timed(lambda: _matrix(job, flags["force"]), None if resumed else job.pairs)
    if output.format is None:
        click.echo(matrix_preview(K, job.rows, job.columns, shutil.get_terminal_size().columns))
    elif not output.stored:
        with output.opened() as file:
            if output.format == "libsvm":
                write_libsvm(file, K, targets)
            else:
                write_table(file, matrix_rows(K, job.rows, job.columns), output.format)
    note(f"{len(job.rows):,} × {len(job.columns):,} matrix {timing}")


main.add_command(nearest)
main.add_command(duplicates)


@main.command(cls=Command, params=[*kernel_flags()])
@click.argument("s")
@click.argument("t")
@click.option("--top", type=int, default=10, help="How many shared features to list.  [10]")
@click.option("--color/--no-color", default=None, help="Shade the text, or put bars under it.  [on a terminal]")
def explain(s: str, t: str, top: int, color: bool | None, **flags: Any) -> None:
    """Why the texts or bracketed trees S and T are alike."""
    from gapkernel.explain.shading import terminal

    explanation = build_kernel(flags).explain(s, t, top=top)
    if color is None:
        color = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    click.echo(terminal(explanation, color, shutil.get_terminal_size().columns), color=color)


@main.command(cls=Command)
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


def _matrix(job: Job, force: bool) -> Any:
    """The matrix, or None if it went to a Zarr array."""
    fill = partial(job.kernel.gram, job.rows, job.other)
    if job.output.path and job.output.format == "zarr":
        return store_matrix(lambda path: fill(out=path), job.output.path, replace=force)
    return fill(out=job.output.path if job.output.stored else None)


def _version(*packages: str) -> str:
    return next((found.version for name in packages for found in metadata.distributions(name=name)), "not installed")
