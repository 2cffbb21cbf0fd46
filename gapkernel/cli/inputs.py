"""The flags that say how a file is read, and reading one by them."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from click import BadParameter, Choice, Option

from gapkernel.cli.messages import name_items, note
from gapkernel.encoding.trees import Tree
from gapkernel.formats.dependencies import SHAPES
from gapkernel.formats.reading import BATCH_BYTES, BATCH_RECORDS, FORMATS, read, read_batches
from gapkernel.formats.records import Records, shown
from gapkernel.kernels.algebra import On, leaves
from gapkernel.kernels.base import Kernel, Prepared
from gapkernel.kernels.trees import TreeKernel
from gapkernel.models.model import Model


def _columns(context: Any, option: Any, names: tuple[str, ...]) -> str | tuple[str, ...] | None:
    return names[0] if len(names) == 1 else names or None


def _conditions(context: Any, option: Any, conditions: tuple[str, ...]) -> dict[str, list[str]] | None:
    wanted: dict[str, list[str]] = {}
    for key, equals, value in (condition.partition("=") for condition in conditions):
        if not (key.strip() and equals) or key.endswith(("!", "<", ">")):
            raise BadParameter("give a column and the value to keep, such as split=train")
        wanted.setdefault(key.strip(), []).append(value)
    return wanted or None


READING = [
    Option(["--format"], metavar="NAME", help=f"One of {', '.join(FORMATS)}.  [by extension]"),
    Option(
        ["--column"],
        metavar="NAME",
        multiple=True,
        callback=_columns,
        help="The column of items. Repeat it for several of CoNLL's.  [text, sequence, smiles, tree or tokens]",
    ),
    Option(["--label"], metavar="NAME", help="The column of labels.  [label]"),
    Option(["--id"], metavar="NAME", help="The column of ids.  [id]"),
    Option(["--encoding"], metavar="NAME", help="Such as cp1252 or utf-16.  [utf-8]"),
    Option(["--delimiter"], metavar="CHARACTER", help="What stands between cells, or tab."),
    Option(["--header/--no-header"], default=None, help="Without one, columns are named 1, 2 and so on."),
    Option(["--skip"], type=int, help="Lines to pass over first, such as a title."),
    Option(
        ["--where"],
        metavar="KEY=VALUE",
        multiple=True,
        callback=_conditions,
        help="Keep the records with this value, such as split=train. Repeat it for more values or keys.",
    ),
    Option(["--sheet"], metavar="NAME", help="A workbook's sheet, or the key of the records in a JSON object."),
    Option(["--shape"], type=Choice(SHAPES, case_sensitive=False), help="What a CoNLL-U sentence becomes.  [plain]"),
    Option(
        ["--genome"], metavar="FASTA", help="The genome from which a BED, narrowPeak or VCF file takes its sequences."
    ),
    Option(["--width"], type=int, metavar="N", help="The bases to take around each summit, middle or variant."),
]
TEXT_FLAGS = [
    Option(["--case"], type=Choice(["upper", "lower", "keep"]), help="Convert text to this case.  [keep]"),
    Option(["--fold-accents/--no-fold-accents"], default=None, help="Drop accents and other combining marks."),
    Option(
        ["--keep-unicode/--no-keep-unicode"], default=None, help="Take text as it is, and not in Unicode's form NFC."
    ),
]
INPUT_FLAGS = [*READING, *TEXT_FLAGS]

_ARGUMENTS = [*(option.name for option in READING), "keep", "remembered"]  # the flags that `read` takes
# The flags of `train` that its model keeps. The readers apply the first kind where a file's format has such a thing.
_FOR_READERS = ("column", "label", "shape", "width")
_FOR_COMMANDS = ("case", "fold_accents", "keep_unicode", "multilabel", "positive_class")
_PIPED_BATCHES = 10  # a guess at what follows a full batch, where there is no size to go by


def remembered(flags: dict[str, Any]) -> dict[str, Any]:
    """What a model keeps of how its items were read."""
    kept = given(flags, _FOR_READERS + _FOR_COMMANDS)
    if flags["genome"]:  # whose sequences are read in upper case
        kept.setdefault("case", "upper")
    return kept


def recalled(flags: dict[str, Any], model: Model) -> dict[str, Any]:
    """The flags, with the model's own in place of those that were not given."""
    reading = dict(model.reading)
    # A model from Python may hold text in any form, and is then best matched by text as it is.
    if "keep_unicode" not in reading and isinstance(model.items, list):
        reading["keep_unicode"] = _converted(model.items, _composed) != model.items
    own = {name: reading.get(name) for name in _FOR_COMMANDS} | given(flags, _FOR_COMMANDS)
    return flags | own | {"remembered": given(reading, _FOR_READERS)}


def normalised(items: list[Any], flags: dict[str, Any]) -> list[Any]:
    """The items with their text in the case and the form that the flags ask for."""
    steps: list[Callable[[str], str]] = [getattr(str, flags["case"])] if flags["case"] in ("upper", "lower") else []
    if flags["fold_accents"]:
        steps.append(_without_accents)
    if not flags["keep_unicode"]:
        steps.append(_composed)
    for step in steps:
        items = [step(item) if type(item) is str else _converted(item, step) for item in items]
    return items


_composed = partial(unicodedata.normalize, "NFC")


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    return _composed("".join(c for c in unicodedata.normalize("NFD", text) if not unicodedata.combining(c)))


def _converted(item: Any, step: Callable[[str], str]) -> Any:
    """A text, a list of tokens, a tree or a record, with `step` applied to each text in it."""
    if isinstance(item, str):
        return step(item)
    if isinstance(item, Tree):
        return item if (labels := _converted(item.labels, step)) == item.labels else Tree(labels, item.arities)
    if isinstance(item, dict):
        return {key: _converted(value, step) for key, value in item.items()}
    if type(item) in (list, tuple):
        return type(item)([_converted(token, step) for token in item])
    return item


@dataclass(frozen=True, repr=False)
class Input(Records):
    """A command's records, which know what messages call them."""

    source: str = field(kw_only=True)  # the name of their file
    called: Callable[[int], str] = field(kw_only=True)  # the name of the record at an index

    def named(self, side: str) -> Input:
        """Tell messages that the items of `side` are these."""
        name_items(side, self.called)
        return self

    def prepared(self, kernel: Kernel) -> Prepared:
        return kernel._prepared(self.named("X").items, "X")

    def taken(self, places: np.ndarray) -> Input:
        """The records at these places."""

        def some(column: Any) -> Any:
            return None if column is None else [column[place] for place in places.tolist()]

        parts = {name: some(getattr(self, name)) for name in ("items", "ids", "labels", "label_lists")}
        columns = {name: some(cells) for name, cells in self.columns.items()}
        return replace(self, **parts, columns=columns, called=lambda index: self.called(places[index]))


def read_records(path: str, flags: dict[str, Any], kernel: Kernel) -> Input:
    """The whole file, read as the flags say and checked against the kernel that is to compare its items."""
    records = _checked(read(path, **given(flags, _ARGUMENTS)), path, flags, kernel)
    for name, count in Counter(records.ids).most_common(1):
        if count > 1:
            note(f"Warning: {count:,} records of {records.source} have the id {shown(name)}")
    return records


def read_record_batches(path: str, flags: dict[str, Any], kernel: Kernel, size: int = BATCH_RECORDS) -> Iterator[Input]:
    """`read_records` a batch at a time. It does not look for repeated ids, since that would mean keeping them all."""
    batches = read_batches(path, size=size, **given(flags, _ARGUMENTS))
    for batch in chain([next(batches, Records([], []))], batches):
        yield _checked(batch, path, flags, kernel)


def expected_records(path: str, first: Records) -> int:
    """About how many records a file has, from its size and its first batch."""
    weight = sum(len(item) if isinstance(item, str) else len(str(item)) for item in first)
    if len(first) < BATCH_RECORDS and weight < BATCH_BYTES:
        return len(first)
    file = Path(path).expanduser()
    size = file.stat().st_size if path != "-" and file.is_file() else _PIPED_BATCHES * weight
    return len(first) * max(size // max(weight, 1), 2)


def input_name(path: str) -> str:
    return "standard input" if path == "-" else path


def _checked(records: Records, path: str, flags: dict[str, Any], kernel: Kernel) -> Input:
    source = input_name(path)
    if not records:
        raise ValueError(f"{source} has no records")
    if isinstance(records[0], str) and flags.get("word_lists"):  # whose few single letters would match, with no sign
        raise ValueError(
            f"{flags['word_lists'][0]} lists words, but text is compared by its characters; "
            f"pass --tokenizer words or smiles, or --tokenizer characters if that is meant"
        )
    if isinstance(records[0], Tree) and not any(isinstance(part, TreeKernel) for part in leaves(kernel)):
        raise ValueError(
            f"{source} holds trees; pass --kernel subset-tree, partial-tree or subtree, "
            f"or for the words of CoNLL-U --shape sequence"
        )
    if isinstance(records[0], dict) and not any(isinstance(part, On) for part in leaves(kernel, within_fields=False)):
        raise ValueError("several columns need a kernel for each, which only Python can build; pass --column once")
    records, first = replace(records, items=normalised(records.items, flags)), records.start + 1
    among = f"those that --where keeps from {source}" if flags["where"] else source
    return Input(**vars(records), source=source, called=lambda index: f"record {first + index} of {among}")


def given(flags: dict[str, Any], names: Iterable[Any]) -> dict[str, Any]:
    return {name: flags[name] for name in names if flags.get(name) is not None}
