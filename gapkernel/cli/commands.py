"""The commands."""

from __future__ import annotations

import math
import os
import platform
import shutil
import sys
from dataclasses import replace
from functools import partial
from importlib import metadata
from typing import Any

import click
import numpy as np
from llvmlite.binding import get_host_cpu_name

import gapkernel
from gapkernel.backends.simd.emitter import host
from gapkernel.cli.jobs import Job, job_flags
from gapkernel.cli.kernels import build_kernel, kernel_flags
from gapkernel.cli.messages import Command, note, timed
from gapkernel.cli.output import MATRICES, TABLES
from gapkernel.cli.previews import matrix_preview, neighbours_preview
from gapkernel.core.options import Options
from gapkernel.formats.writing import libsvm_targets, matrix_rows, neighbour_rows, write_libsvm, write_table
from gapkernel.kernels.parameters import check_whole
from gapkernel.tiles.disk.replacing import store_matrix
from gapkernel.tiles.nearest import neighbour_bytes

PACKAGES = ("numpy", "numba", "llvmlite", "scipy", "scikit-learn", "zarr", "dask", "biopython", "conllu", "matplotlib")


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


@main.command(
    cls=Command,
    params=[click.Option(["-k"], type=int, default=10, help="Neighbours of each item.  [10]"), *job_flags(TABLES)],
)
def nearest(k: int, **flags: Any) -> None:
    """The best matches of FILE's items among OTHER's, or among each other.

    The matrix is never held. The result has the columns id, rank, neighbour and value.
    """
    job = Job.of(flags, TABLES)
    if flags["dry_run"]:
        kept = neighbour_bytes(len(job.rows), len(job.columns), check_whole("k", k), job.other is None)
        plan = job.kernel.plan(job.rows, job.other)
        plan = replace(plan, bytes=plan.bytes - math.prod(plan.shape) * np.dtype(plan.dtype).itemsize + kept)
        return click.echo(f"{job.kernel._expression()}\nThe best {k:,} in each row of {plan}")
    found, timing = timed(lambda: job.kernel.nearest(job.rows, job.other, k=k), job.pairs)
    if job.output.format is None:
        click.echo(neighbours_preview(*found, job.rows, job.columns, shutil.get_terminal_size().columns))
    else:
        with job.output.opened() as file:
            write_table(file, neighbour_rows(*found, job.rows, job.columns), job.output.format)
    note(f"Neighbours of {len(job.rows):,} items {timing}")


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
