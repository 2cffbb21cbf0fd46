"""The commands that search: `nearest` and `duplicates`."""

from __future__ import annotations

import math
import shutil
import warnings
from dataclasses import replace
from typing import Any

import click
import numpy as np

from gapkernel.cli.commands import Job, job_flags
from gapkernel.cli.messages import command, note, timed
from gapkernel.cli.output import TABLES, Rows, number_cells, text_cell
from gapkernel.core.memory import ALWAYS_FITS, available_memory
from gapkernel.encoding.collection import distinct
from gapkernel.formats.records import Records, counted, shown
from gapkernel.kernels.value import check_number, check_whole
from gapkernel.search.matches import MATCH_BYTES
from gapkernel.search.nearest import neighbour_bytes

APPROXIMATE = click.Option(
    ["--approximate"], is_flag=True, help="Compute only the pairs that a sketch suggests. A few may be missed."
)


@command(
    click.Option(["-k"], type=int, help="Neighbours of each item.  [10, or as many as there are]"),
    click.Option(["--threshold"], type=float, help="Leave out the neighbours below this value."),
    APPROXIMATE,
    click.Option(["--texts"], is_flag=True, help="Add both items' texts, and their labels if there are any."),
    *job_flags(TABLES),
)
def nearest(k: int | None, threshold: float | None, approximate: bool, texts: bool, **flags: Any) -> None:
    """The best matches of FILE's items among OTHER's, or among each other.

    The matrix is never held. The result has the columns id, rank, neighbour and value.
    """
    job = Job(flags, TABLES)
    k = max(min(10, len(job.columns) - (job.other is None)), 1) if k is None else k
    if flags["dry_run"]:
        kept = neighbour_bytes(len(job.rows), len(job.columns), check_whole("k", k), job.other is None)
        return _print_plan(job, f"The best {k:,} in each row", kept, approximate)
    (indices, values), timing = timed(
        lambda: job.kernel.nearest(job.rows, job.other, k=k, threshold=threshold, approximate=approximate),
        None if approximate else job.pairs,
    )
    indices[~values.any(axis=1)] = -1  # an item that resembles nothing would get whichever items come first

    def rows() -> Rows:
        names = list(map(text_cell, job.columns.ids))
        for i, name in enumerate(map(text_cell, job.rows.ids)):
            own = _details(job.rows, i, texts)
            for rank, (j, value) in enumerate(zip(indices[i].tolist(), number_cells(values[i]), strict=True), 1):
                if j >= 0:  # −1 marks a place without a neighbour
                    yield [name, str(rank), names[j], value, *own, *_details(job.columns, j, texts)]

    def texts_alone() -> Rows:
        for (i, rank), j in np.ndenumerate(indices):
            if j >= 0:
                yield ["" if rank else str(job.rows[i]), f"{values[i, rank]:.3g}", str(job.columns[j])]

    if job.output.format is None and not texts:
        room = max((shutil.get_terminal_size().columns - 12) // 2, 10)
        job.output.write(["item", "value", "neighbour"], texts_alone(), room=room)
    else:
        job.output.write(["id", "rank", "neighbour", "value", *_titles(job, "neighbour") * texts], rows())
    note(f"Neighbours of {len(job.rows):,} items {timing}")


@command(
    click.Option(["--threshold"], type=float, default=0.8, help="The least value of a pair.  [0.8]"),
    APPROXIMATE,
    click.Option(["--groups"], is_flag=True, help="List the groups that the pairs connect, and not the pairs."),
    *job_flags(TABLES),
)
def duplicates(threshold: float, approximate: bool, groups: bool, **flags: Any) -> None:
    """Every pair of similar or equal items: within FILE, or between FILE and OTHER.

    The result has the columns id, match and value, best first, and then both texts and any labels. With --groups it has
    the columns group, id and text, largest group first.
    """
    check_number("threshold", threshold)
    job = Job(flags, TABLES)
    if flags["dry_run"]:
        return _print_plan(job, f"The values from {threshold:g} up", 0, approximate)

    def search() -> tuple[np.ndarray, ...]:
        found = job.kernel.matches(job.rows, job.other, threshold=threshold, approximate=approximate)
        return _with_equal_items(job, found)

    (i, j, values), timing = timed(search, None if approximate else job.pairs)
    if groups:
        _write_groups(job, i, j)
    else:
        job.output.write(["id", "match", "value", *_titles(job, "match")], _pair_rows(job, i, j, values))
    note(f"{counted(len(values), 'pair')} of at least {threshold:g} {timing}")


def _with_equal_items(job: Job, found: Any) -> tuple[np.ndarray, ...]:
    """The rows, columns and values of the pairs that were found, and of the other pairs of equal items, each once.

    A text that is too short to have features has the value 0 with its own copy. Such a pair is given the value 1.
    """
    from scipy.sparse import csr_array

    items = job.rows.items + (job.other.items if job.other else [])
    with warnings.catch_warnings(action="ignore"):  # the search has given them
        groups = distinct(job.kernel._encoded(items, "X"))[1]
    filled = np.array([bool(item.strip()) if isinstance(item, str) else item != [] for item in items])
    members = csr_array((filled, groups.group, np.arange(len(items) + 1)), (len(items), groups.count))
    members.eliminate_zeros()
    rows, columns = members[: len(job.rows)], members[len(items) - len(job.columns) :]
    counts = rows.sum(axis=0) * columns.sum(axis=0)
    if counts.sum() * MATCH_BYTES > max(available_memory(), ALWAYS_FITS):
        text = shown(items[groups.firsts[counts.argmax()]])
        raise MemoryError(f"the copies of {text} alone make {counts.max():,} pairs, too many for memory; take them out")
    missed, found = ((rows @ columns.T) > found.astype(bool)).tocoo(), found.tocoo()
    once, new = (pairs.row < pairs.col if job.other is None else slice(None) for pairs in (found, missed))
    i, j = missed.row[new], missed.col[new]
    kinds, kind = np.unique(groups.group[i], return_inverse=True)
    examples = [items[place] for place in groups.firsts[kinds]]
    with warnings.catch_warnings(action="ignore"):
        own = job.kernel.pairs(examples, examples) if examples else found.data[:0]
    values = np.append(found.data[once], np.where(own == 0, 1, own)[kind])
    return np.append(found.row[once], i), np.append(found.col[once], j), values


def _pair_rows(job: Job, rows: np.ndarray, columns: np.ndarray, values: np.ndarray) -> Rows:
    for place in np.lexsort((columns, rows, -values)):
        i, j = int(rows[place]), int(columns[place])
        names = text_cell(job.rows.ids[i]), text_cell(job.columns.ids[j])
        yield [*names, *number_cells(values[place : place + 1]), *_details(job.rows, i), *_details(job.columns, j)]


def _write_groups(job: Job, rows: np.ndarray, columns: np.ndarray) -> None:
    """With two files, a column says which of them holds the item: 1 or 2."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    files = [job.rows] if job.other is None else [job.rows, job.other]
    count, labelled = sum(map(len, files)), all(records.labels is not None for records in files)
    links = coo_array((np.ones(len(rows), bool), (rows, columns + count - len(job.columns))), (count, count))
    component = connected_components(links, directed=False)[1]
    sizes = np.bincount(component)[component]
    members = np.lexsort((component, -sizes))[: np.count_nonzero(sizes > 1)]
    numbers, table = np.cumsum(np.diff(component[members], prepend=-1) != 0), []
    for number, member in zip(numbers.tolist(), members.tolist(), strict=True):
        which = int(member >= len(job.rows))
        records, place = files[which], member - which * len(job.rows)
        details = _details(records, place)[: 1 + labelled]
        table.append([str(number), *[str(which + 1)] * (len(files) - 1), text_cell(records.ids[place]), *details])
    job.output.write(["group", *["file"] * (len(files) - 1), "id", "text", *["label"] * labelled], iter(table))


def _titles(job: Job, partner: str) -> list[str]:
    """The header of the `_details` of an item and of its partner."""
    sides = ("", job.rows), (f"{partner}_", job.columns)
    return [prefix + title for prefix, records in sides for title in ["text", "label"][: 1 + bool(records.labels)]]


def _details(records: Records, place: int, wanted: bool = True) -> list[str]:
    columns = [records.items] if records.labels is None else [records.items, records.labels]
    return [text_cell(column[place]) for column in columns] if wanted else []


def _print_plan(job: Job, wanted: str, kept_bytes: int, approximate: bool) -> None:
    plan = job.kernel.plan(job.rows, job.other)
    plan = replace(plan, bytes=plan.bytes - math.prod(plan.shape) * np.dtype(plan.dtype).itemsize + kept_bytes)
    click.echo(f"{job.kernel._expression()}\n{wanted} of {plan}")
    if approximate:
        note("That is the plan of the exact search, of which --approximate computes a small part")
