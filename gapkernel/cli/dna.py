"""The commands that score changes to DNA, and stretches of a genome."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
from click import Argument, IntRange, Option

from gapkernel.cli.inputs import READING, given, input_name, read_record_batches
from gapkernel.cli.kernels import RUNNING
from gapkernel.cli.messages import command, name_items, note
from gapkernel.cli.output import TABLES, Rows, number_cells, output_flags, rows_of, text_cell
from gapkernel.cli.serving import FLAGS, MODEL, Serving
from gapkernel.core.errors import ItemWarning
from gapkernel.formats.fasta import fasta_stretches
from gapkernel.formats.genome import Variant, read_variants
from gapkernel.formats.records import shown
from gapkernel.formats.request import Request
from gapkernel.kernels.algebra import leaves
from gapkernel.kernels.window_kernel import WindowKernel

BATCH_BASES = 2**22  # that are scored at a time, which bounds the memory of both commands
BATCH_SLICES = 2**14  # likewise, for a scan
_SCAN_READING = ("where", "encoding", "skip")


class Scored(NamedTuple):
    id: str
    numbers: np.ndarray  # a row of its score by output, and for a window model another of its windows' summed scores


class OnGenome(Serving):
    """A model that scores `width` bases of a genome at a time, and whose shortest window has `length` bases."""

    def __init__(self, flags: dict[str, Any], formats: Sequence[str] = TABLES) -> None:
        super().__init__(flags, formats)
        model, kernel = self.model, cast(Any, self.model.kernel)
        windows: list[Any] = [leaf for leaf in leaves(kernel) if isinstance(leaf, WindowKernel)]
        self.length = min((leaf.length for leaf in windows), default=1)
        self.width = width = flags["width"] or model.reading.get("width", 0)
        if not width:
            raise ValueError("the model does not say how many bases to score; pass --width, such as its items' length")
        if width < self.length:
            raise ValueError(f"no window of the model's {self.length} bases fits in {width}; use a larger --width")
        # Every genome has gaps, so a model that would refuse their N passes over the windows that hold it.
        if isinstance(model.kernel, WindowKernel) and kernel._alphabet and kernel.unknown == "error":
            self.model = model.replace(kernel=kernel.replace(unknown="skip"))
        # A genome's case only marks its repeats, so it is read in the case of the model's items.
        self.lower = all(isinstance(item, str) and item.islower() for item in islice(model.items, 100))


@command(MODEL, Argument(["file"], metavar="VCF|REF"), Argument(["other"], required=False, metavar="[ALT]"), *FLAGS)
def variants(**flags: Any) -> None:
    """The change in MODEL's score for each variant.

    With --genome and --width, each ALT allele of VCF gets a row: chrom, pos, id, ref and alt, then ref_score, alt_score
    and change. Otherwise each record of REF is compared with the record of ALT at the same place, or with the same id
    if the two files have the same ids in another order, and the rows start with id and alt_id. A window model without
    rbf adds delta_svm, which is the change in the sum of the windows' own scores.
    """
    if flags["other"] is None and flags["genome"] is None:
        raise ValueError("variants need their flanks; pass --genome and --width with a VCF file, or give REF and ALT")
    if flags["file"] == flags["other"] == "-":
        raise ValueError("standard input can be read only once; give REF or ALT as a file")
    job = OnGenome(flags) if flags["other"] is None else Serving(flags)
    sums = isinstance(job.model.kernel, WindowKernel)
    scores = job.columns("ref_score", "alt_score", "change", *["delta_svm"] * sums)
    if isinstance(job, OnGenome):
        job.output.write(["chrom", "pos", "id", "ref", "alt", *scores], _vcf_rows(job, sums))
    else:
        job.output.write(["id", "alt_id", *scores], _paired_rows(job, sums))


def _vcf_rows(job: OnGenome, sums: bool) -> Rows:
    flags = given(job.flags, (option.name for option in READING))
    for name in (name for name in flags if name not in ("genome", "width", "encoding", "skip")):
        raise ValueError(f"a VCF file has no {name}; leave out --{name}")
    with Request.of(**flags).opened(job.flags["file"]) as source:
        found = read_variants(source, Path(flags["genome"]).expanduser(), job.width)
        while batch := list(islice(found, max(BATCH_BASES // (2 * job.width), 1))):
            *cells, refs, alts, before, after = zip(*batch, strict=True)
            scored = np.flatnonzero(list(map(len, refs)))
            name_items("X", partial(_variant_name, batch, scored))
            sequences = [s.lower() if job.lower else s for s in refs + alts if s]  # every REF, and then every ALT
            ref, alt = job.model.scores(sequences).reshape(2, len(scored), job.outputs)
            parts = [ref, alt, alt - ref]
            if sums:  # the windows that lie wholly in a flank cancel, so their bases are cut off
                cuts = np.tile(np.maximum(np.array([before, after])[:, scored] - job.length + 1, 0), 2).tolist()
                cores = [s[start : len(s) - end] for s, start, end in zip(sequences, *cuts, strict=True)]
                ref, alt = np.split(_window_sums(job, cores), 2)
                parts.append(alt - ref)
            numbers = np.full((len(batch), len(parts) * job.outputs), np.nan, ref.dtype)
            numbers[scored] = np.hstack(parts)
            yield from rows_of(*cells, numbers)


def _variant_name(batch: list[Variant], scored: np.ndarray, index: int) -> str:
    return f"the variant at {':'.join(batch[scored[index % len(scored)]][:2])}"


def _window_sums(job: Serving, sequences: list[Any]) -> np.ndarray:
    """By [sequence, output], the sum of the scores that its windows have as items of their own, as in deltaSVM."""
    # The sequences are scanned end to end, and the windows that span two of them are passed over.
    joined = "".join(sequences) if set(map(type, sequences)) <= {str} else list(chain.from_iterable(sequences))
    owners, length = np.repeat(np.arange(len(sequences)), list(map(len, sequences))), cast(Any, job.model.kernel).length
    starts = np.flatnonzero(owners[: max(len(owners) - length + 1, 0)] == owners[length - 1 :])
    with warnings.catch_warnings(action="ignore", category=ItemWarning):  # each sequence has had its own
        scores = job.model.scan(joined, length).reshape(-1, job.outputs)[starts]
    return np.array([np.bincount(owners[starts], column, len(sequences)) for column in scores.T], scores.dtype).T


def _paired_rows(job: Serving, sums: bool) -> Rows:
    paths = job.flags["file"], job.flags["other"]

    def records(path: str) -> Iterator[Scored]:
        for batch, _, scores in job.batches(path, scored=True):
            parts = [scores, _window_sums(job, batch.items)] if sums else [scores]
            yield from map(Scored, batch.ids, np.stack(parts, axis=1))

    def in_order() -> Iterator[tuple[Scored, Scored]]:
        for count, (ref, alt) in enumerate(zip_longest(*map(records, paths))):
            if ref is None or alt is None:
                shorter, longer = map(input_name, paths if ref is None else paths[::-1])
                raise ValueError(f"{shorter} ends after {count:,} records, but {longer} has more; they must pair up")
            yield ref, alt

    def may_hold(path: str, name: str) -> bool:
        """Whether the file has this id. A pipe cannot be read again to find out."""
        batches = read_record_batches(path, job.flags, job.model.kernel)
        return not Path(path).is_file() or any(name in batch.ids for batch in batches)

    def paired() -> Iterator[tuple[Scored, Scored]]:
        """The first two ids that differ show whether the files name their records differently, or order them so."""
        pairs = in_order()
        for ref, alt in pairs:
            if ref.id != alt.id:
                rest = chain([(ref, alt)], pairs)
                yield from _by_id(list(rest)) if may_hold(paths[0], alt.id) or may_hold(paths[1], ref.id) else rest
                return
            yield ref, alt

    for ref, alt in paired():
        numbers = np.concatenate([ref.numbers[0], alt.numbers[0], *(alt.numbers - ref.numbers)])
        yield [text_cell(ref.id), text_cell(alt.id), *number_cells(numbers)]


def _by_id(pairs: list[tuple[Scored, Scored]]) -> list[tuple[Scored, Scored]]:
    """The records paired by id, in REF's order, if both files have the same ids. Otherwise they stay as they are."""
    ref_ids, alt_ids = (Counter(record.id for record in side) for side in zip(*pairs, strict=True))
    if ref_ids == alt_ids:
        waiting = defaultdict[str, deque[Scored]](deque)
        for _, alt in pairs:
            waiting[alt.id].append(alt)
        return [(ref, waiting[ref.id].popleft()) for ref, _ in pairs]
    if not all(map(str.isdecimal, ref_ids | alt_ids)):  # which may be only the numbers of their lines
        for name in (ref.id for ref, alt in pairs if ref.id != alt.id and ref.id in alt_ids):
            raise ValueError(
                f"REF and ALT have {shown(name)} at different places, but only one has "
                f"{shown(next(iter(ref_ids - alt_ids)))}; give them the same ids, or the same order"
            )
    return pairs


@command(
    MODEL,
    Argument(["file"]),
    Option(["--width"], type=IntRange(1), help="The bases in a slice.  [the width that MODEL was trained with]"),
    Option(["--step"], type=IntRange(1), default=1, help="The bases from one slice's start to the next.  [1]"),
    *output_flags(["bedgraph"]),
    *(option for option in READING if option.name in _SCAN_READING),
    *RUNNING,
)
def scan(**flags: Any) -> None:
    """MODEL's score for each slice of FILE's sequences, which may be whole chromosomes, as a bedGraph.

    A score stands at the --step bases in the middle of its slice, counted from 0 with the end left out. A slice without
    one whole window of known bases, as in a gap of the assembly, has no row. --where id=chr21 chooses a chromosome.
    """
    job = OnGenome(flags, ["bedgraph"])
    width, step = job.width, flags["step"]
    if step > width:
        raise ValueError(f"slices of {width:,} bases that start {step:,} apart leave bases out; use a smaller --step")
    if job.outputs > 1:
        raise ValueError("a bedGraph has one score at a place, but this model has several; train it on two classes")
    size = step * min(max(BATCH_BASES // step, 1), BATCH_SLICES)

    def rows() -> Rows:
        request, counts = Request.of(**given(flags, _SCAN_READING)), Counter[str]()
        with request.opened(flags["file"]) as source:
            for name, start, text in fasta_stretches(source, request, size, width - step):
                name_items("s", lambda _, place=f"{name} from {start:,} on": place)  # type: ignore[misc]
                text = text.lower() if job.lower else text.upper()
                known = np.flatnonzero(slices := _known_slices(job, text, step))
                counts.update(scored=len(known), left=len(slices) - len(known))
                if len(known):
                    scores = job.model.scan(text[known[0] * step : known[-1] * step + width], width, step)
                    starts = start + known * step + (width - step) // 2
                    yield from rows_of([name] * len(known), starts, starts + step, scores[known - known[0]])
        note(f"Scored {counts['scored']:,} slices, and left out {counts['left']:,} without a known window")

    job.output.write([], rows())


def _known_slices(job: OnGenome, text: str, step: int) -> np.ndarray:
    """Whether each whole slice holds a window without N or any other letter that the model's alphabet lacks."""
    alphabet, length, width = getattr(leaves(job.model.kernel)[0], "_alphabet", None), job.length, job.width
    if min(width, len(text)) < length:
        return np.zeros(0, bool)
    unknown = np.full(256, alphabet is not None)
    unknown[list(("".join(map(str, alphabet.symbols)) if alphabet else "N").upper().encode())] = alphabet is None
    before = np.append(0, unknown[np.frombuffer(text.upper().encode("ascii", "replace"), np.uint8)].cumsum())
    windows = np.append(0, (before[length:] == before[:-length]).cumsum())  # how many known ones start before a place
    starts = np.arange(0, len(text) - width + 1, step)
    return windows[starts + width - length + 1] > windows[starts]
