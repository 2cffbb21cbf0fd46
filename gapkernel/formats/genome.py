"""Sequences that are cut from a genome: the regions of BED and narrowPeak files, and the variants of VCF files."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gapkernel.extras import require
from gapkernel.formats.records import ReadError, Reading, listed, numbered, shown
from gapkernel.formats.request import Request
from gapkernel.formats.sources import Source

BED_START = r"((#|track |browser ).*\n\s*)*[^\s>]+\s+\d+\s+\d+\s"
_BED_FIELDS = ("chrom", "start", "end", "name", "score", "strand")
_PEAK_FIELDS = ("signalValue", "pValue", "qValue", "peak")  # which follow those in narrowPeak
_ASSEMBLY = "check that the genome is the assembly that the file was made with, such as hg19 and not hg38"
_NOT_A_RECORD = re.compile(r"(?i)\s*(#|$|(track|browser|chr|chrom|chromosome|seqnames)\s)")
_AHEAD = 2**12  # bases that are fetched at once where requests follow closely, as those of a sorted VCF file do


class Genome:
    """An indexed FASTA file, which stays open as long as `source`. Its sequences are read in upper case."""

    def __init__(self, path: Path, source: Source) -> None:
        pyfaidx = require("pyfaidx", "genome")
        if not path.is_file():
            raise ReadError(f"the genome {path} is not a file", "check $genome")
        indexes = {}
        if not (os.access(path.parent, os.W_OK) or _has_index(path)):  # genomes are often shared, and read-only
            folder = source.enter_context(tempfile.TemporaryDirectory())
            indexes = {"indexname": Path(folder, "genome.fai"), "gzi_indexname": Path(folder, "genome.gzi")}
        try:
            self._index = source.enter_context(pyfaidx.Faidx(path, **indexes))
        except pyfaidx.UnsupportedCompressionFormat:
            raise ReadError(f"the genome {path} cannot be indexed; unpack it, or pack it again with bgzip") from None
        except (pyfaidx.FastaIndexingError, ValueError, OSError) as error:
            raise ReadError(f"the genome {path} cannot be indexed ({error}); give a whole FASTA file") from None
        self.lengths = {name: entry.rlen for name, entry in self._index.index.items()}
        self._names = {name: name for name in self.lengths}  # the genome's name for each that a file has used
        self._held = "", 0, ""  # the chromosome, the start and the letters that were last fetched

    def own_name(self, name: str, line: int) -> str:
        """The genome's name for a chromosome. UCSC's chr1 and chrM are Ensembl's 1 and MT."""
        if name not in self._names:
            alike = [own for own in self.lengths if _bare(own) == _bare(name)]
            if len(alike) != 1:
                has = f"could be the genome's {listed(alike)}" if alike else f"is not among {listed([*self.lengths])}"
                raise ReadError(f"the chromosome {shown(name)} on line {line} {has}; {_ASSEMBLY}")
            self._names[name] = alike[0]
        return self._names[name]

    def bases(self, name: str, start: int, end: int) -> str:
        """The letters from `start` up to `end`, counted from 0."""
        held, first, text = self._held
        if not (name == held and first <= start and end <= first + len(text)):
            close = name == held and 0 <= start - first < len(text) + _AHEAD // 4
            stop = min(max(end, start + _AHEAD * close), self.lengths[name])
            first, text = start, self._index.from_file(name, start + 1, stop).upper() if start < stop else ""
            self._held = name, first, text
        return text[start - first : end - first]


def read_bed(source: Source, request: Request) -> Reading:
    """Each region's forward strand, with the id chrom:start-end of the bases that were taken."""
    if request.genome is None:
        raise ReadError("it lists regions, not sequences", "name a FASTA file to take them from with $genome")
    genome, fields = Genome(request.genome, source), request.fields
    for number, cells in _rows(source, numbers=2, needed=3, form="a chromosome, a start and an end"):
        # ENCODE's narrowPeak files are named .bed, and plain BED never has ten columns.
        peaks = len(cells) == 10 or source.extension in ("narrowpeak", "broadpeak")
        names = _BED_FIELDS + _PEAK_FIELDS * peaks
        named = {} if fields.unused else dict(zip([*numbered(cells), *names], cells * 2, strict=False))
        if not fields.keeps(named):
            continue
        chrom, start, end = genome.own_name(cells[0], number), int(cells[1]), int(cells[2])
        if not start <= end <= genome.lengths[chrom]:
            fault = "ends before it starts" if end < start else f"ends past {chrom}'s {genome.lengths[chrom]:,} bases"
            raise ReadError(f"the region on line {number} {fault}; {'correct it' if end < start else _ASSEMBLY}")
        if request.width:
            summit = cells[9] if peaks and len(cells) > 9 else "-1"
            inside = summit.isdecimal() and start + int(summit) <= end
            if not inside and summit != "-1" and source.extension == "narrowpeak":
                raise ReadError(f"the summit on line {number} is outside its peak; count it from the peak's start")
            start = (start + int(summit) if inside else (start + end) // 2) - request.width // 2
            end = start + request.width
        if start < 0 or end > genome.lengths[chrom]:
            source.doubt(
                number, "a region whose window leaves its chromosome is left out in {}", "a smaller $width fits"
            )
            continue
        yield fields.record(genome.bases(chrom, start, end), named, number, f"{cells[0]}:{start}-{end}")


# One ALT allele: its CHROM, POS, ID, REF and ALT as written, its two sequences, and how many bases those share before
# the allele and after it. The sequences are empty if it cannot be scored. It is a plain tuple since millions are made.
Variant = tuple[str, str, str, str, str, str, str, int, int]


def read_variants(source: Source, genome_path: Path, width: int) -> Iterator[Variant]:
    """REF in the middle of `width` bases, and each ALT between the same flanks, so an indel changes the length."""
    genome = Genome(genome_path, source)
    for number, cells in _rows(source, 1, 5, "CHROM, POS, ID, REF and ALT", most=5):
        name, pos, id, ref, alts = cells[:5]
        chrom, place, before = genome.own_name(name, number), int(pos) - 1, width // 2 - len(ref) // 2
        start, after, length = place - before, width - before - len(ref), genome.lengths[chrom]
        fits = before >= 0 and after >= 0
        window = genome.bases(chrom, start, start + width) if fits and 0 <= start <= length - width else ""
        if window[before : width - after] != ref and place >= 0:  # POS 0 stands for a telomere
            found = genome.bases(chrom, place, min(place + len(ref), length))
            if not _agree(ref.upper(), found):
                raise ReadError(
                    f"line {number} has the REF {shown(ref)} at {name}:{pos}, where the genome has "
                    f"{shown(found) if found else f'only {length:,} bases'}; {_ASSEMBLY}"
                )
        for alt in alts.split(","):
            if alt.strip("ACGTNacgtn") or not alt:
                source.doubt(number, "an ALT that is symbolic or missing has no scores in {}", "only bases are scored")
            elif not window:
                cause = "whose window leaves its chromosome" if fits else "whose REF is longer than the window"
                source.doubt(number, f"a variant {cause} has no scores in {{}}", "another $width may fit")
            else:
                changed = window[:before] + alt.upper() + window[width - after :]
                yield name, pos, id, ref, alt, window, changed, before, after
                continue
            yield name, pos, id, ref, alt, "", "", 0, 0


def _rows(source: Source, numbers: int, needed: int, form: str, most: int = -1) -> Iterator[tuple[int, list[str]]]:
    """Each record's line and cells, of which `numbers` after the first are positions. Headers are passed over.

    A line is split `most` times, since a VCF file may go on with thousands of samples.
    """
    for number, line in enumerate(source.lines(), 1):
        cells = line.strip().split("\t" if "\t" in line else None, most)
        if len(cells) >= needed and cells[0][0] != "#" and cells[1].isdecimal() and cells[numbers].isdecimal():
            yield number, cells
        elif not _NOT_A_RECORD.match(line):
            raise ReadError(
                f"line {number} is {shown(line.strip())}, not {form} with tabs between; correct or remove it"
            )


def _agree(ref: str, found: str) -> bool:
    """Whether they differ only where REF has N, or the genome an ambiguous letter, which VCF spells as a base."""
    return len(ref) == len(found) and all(a in (b, "N") or b not in "ACGTN" for a, b in zip(ref, found, strict=True))


def _bare(name: str) -> str:
    return re.sub("^mt$", "m", name.lower().removeprefix("chr"))


def _has_index(path: Path) -> bool:
    """Whether the indexes that pyfaidx needs lie beside the genome, and are no older than it."""
    indexes = [Path(f"{path}.{ending}") for ending in ["fai", *["gzi"] * path.name.lower().endswith("gz")]]
    return all(index.exists() and index.stat().st_mtime >= path.stat().st_mtime for index in indexes)
