"""How the time and memory of reading grow with ten times the file, for every format.

Each file is generated, and read in a new process. "MB" is what the read adds to the peak memory of that process. The
memory of batches should not grow at all, except for JSON and Excel, which are read whole.
"""

from __future__ import annotations

import gzip
import json
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.measuring import Data, Row, Usage, in_new_process

RECORDS = 20_000  # in the smaller file
SLOW = {"xlsx": 10, "conllu": 10, "conll": 10, "ptb": 5, "klp": 10, "folder": 20}  # these get so many times fewer

Writer = Callable[[Path, list[str]], object]


def run(data: Data, records: int = RECORDS) -> Iterator[Row]:
    texts = _texts(10 * records)
    for name, write in _writers().items():
        with tempfile.TemporaryDirectory() as folder:
            count = records // SLOW.get(name, 1)
            tiny, small, large = paths = [Path(folder, f"{size}.{name}") for size in (1, count, 10 * count)]
            for path, size in zip(paths, (1, count, 10 * count), strict=True):
                write(path, texts[:size])
            short, long = (_usage(f"gk.read({str(path)!r})", tiny) for path in (small, large))
            batches = _usage(f"for _ in gk.formats.read_batches({str(large)!r}, size=1000): pass", tiny)
        yield {
            "file": name,
            "records": 10 * count,
            "s": long.seconds,
            "time, ×": round(long.seconds / short.seconds, 1),
            "MB": round(long.grown_bytes / 1e6, 1),
            "memory, ×": round(long.grown_bytes / short.grown_bytes, 1) if short.grown_bytes else "",
            "MB in batches": round(batches.grown_bytes / 1e6, 1),
        }


def _usage(job: str, tiny: Path) -> Usage:
    """Reading a file of one record first keeps the loading of the parser out of the measurement."""
    return in_new_process(job, f"import gapkernel as gk; gk.read({str(tiny)!r})")


def _texts(count: int) -> list[str]:
    """Twenty words each, whose letters also pass for SMILES."""
    rng = np.random.default_rng(0)
    words = ["".join(letters) for letters in rng.choice(list("CNOS"), (1000, 5))]
    return [" ".join(map(words.__getitem__, row)) for row in rng.integers(0, len(words), (count, 20)).tolist()]


def _lines(line: Callable[[int, str], str], header: str = "", pack: Callable[[bytes], bytes] = bytes) -> Writer:
    return lambda path, texts: path.write_bytes(pack((header + "".join(map(line, range(len(texts)), texts))).encode()))


def _writers() -> dict[str, Writer]:
    def fasta(number: int, text: str) -> str:
        return f">{number} label=x\n{text.replace(' ', '')}\n"

    def tree(text: str) -> str:
        return f"(S (W {text.replace(' ', ') (W ')}))"

    def conllu(_: int, text: str) -> str:
        words = enumerate(text.split(), 1)
        return "".join(f"{id}\t{word}\t_\tX\t_\t_\t{id // 2}\tdep\t_\t_\n" for id, word in words) + "\n"

    return {
        "txt": _lines(lambda _, text: f"{text}\n"),
        "csv": _lines(lambda number, text: f'{number},x,"{text}"\n', "id,label,text\n"),
        "tsv": _lines(lambda number, text: f"{number}\tx\t{text}\n", "id\tlabel\ttext\n"),
        "jsonl": _lines(lambda number, text: json.dumps({"id": number, "text": text}) + "\n"),
        "json": lambda path, texts: path.write_text(json.dumps([{"text": text} for text in texts])),
        "parquet": _write_parquet,
        "xlsx": _write_xlsx,
        "fasta": _lines(fasta),
        "fasta.gz": _lines(fasta, pack=partial(gzip.compress, compresslevel=1)),
        "fastq": _lines(lambda number, text: f"@{number}\n{text.replace(' ', 'A')}\n+\n{'I' * len(text)}\n"),
        "smi": _lines(lambda number, text: f"{text.replace(' ', '.')} {number}\n"),
        "ft": _lines(lambda _, text: f"__label__x {text}\n"),
        "ptb": _lines(lambda _, text: f"{tree(text)}\n"),
        "klp": _lines(lambda _, text: f"1 |BT| {tree(text)} |ET|\n"),
        "conllu": _lines(conllu),
        "conll": _lines(lambda _, text: text.replace(" ", " O\n") + " O\n\n"),
        "folder": _write_folder,
    }


def _write_parquet(path: Path, texts: list[str]) -> None:
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.table({"text": texts}), path)


def _write_xlsx(path: Path, texts: list[str]) -> None:
    import openpyxl

    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for text in ["text", *texts]:
        sheet.append([text])
    workbook.save(path)


def _write_folder(path: Path, texts: list[str]) -> None:
    path.mkdir()
    for number, text in enumerate(texts):
        (path / f"{number}.txt").write_text(text)
