"""Strings, bytes, token lists and integer arrays, as one array of codes; and what a token may be."""

from __future__ import annotations

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from itertools import chain, count
from typing import Any, Literal, Self

import numpy as np

from gapkernel.cached import cached_property
from gapkernel.core.errors import ItemError
from gapkernel.encoding.collection import Encoded, Items, biopython_types, check_present, is_array, is_table

Token = str | int | bytes | tuple[Any, ...]
Tokenizer = Literal["words", "smiles"] | Callable[[str], Iterable[Token]] | None

# An atom in brackets, a halogen of two letters, a ring number above 9, a dative bond, or any other visible character.
_SMILES = re.compile(r"\[[^\[\]]*\]|Cl|Br|%[0-9]{2}|%\([0-9]+\)|->|<-|\S")

TOKENIZERS: dict[str, Callable[[str], list[str]]] = {"words": str.split, "smiles": _SMILES.findall}

_CHUNK = 2**18  # symbols that are converted at a time, so that the temporary copies stay in the cache
ABSENT = -1  # the translation of a token that the other collection lacks
LONG_ITEM = 64  # symbols; longer items are quicker to copy one by one than through an index for each symbol


def check_tokenizer(tokenizer: Any) -> Tokenizer:
    if tokenizer is None or callable(tokenizer) or (isinstance(tokenizer, str) and tokenizer in TOKENIZERS):
        return tokenizer
    error = ValueError if isinstance(tokenizer, str) else TypeError
    raise error(
        f"tokenizer must be None, 'words', 'smiles' or a function from a string to its tokens, not {tokenizer!r}"
    )


def plain_token(token: Any) -> Token:
    """The token in Python's own types, so that NumPy's 3 and Python's 3 have one name."""
    if isinstance(token, tuple):
        return tuple(map(plain_token, token))
    if isinstance(token, str):
        return str.__str__(token)
    if isinstance(token, bytes):
        return bytes(token)
    if isinstance(token, int | np.integer):
        return int(token)
    raise TypeError(f"a token must be a str, an integer, bytes or a tuple of these, not {token!r}")


def fold_case(token: Token) -> Token:
    """The one spelling that `ignore_case` gives to all cases of a token. An integer has no case.

    A word is folded by Unicode's rules, so "Straße" matches "STRASSE". A single character stays a single character,
    so that the features of a text can still be spelt out.
    """
    if isinstance(token, str):
        if len(token) != 1:
            return token.casefold()
        return next(folded for folded in (token.casefold(), token.lower(), token) if len(folded) == 1)
    if isinstance(token, tuple):
        return tuple(map(fold_case, token))
    return token.lower() if isinstance(token, bytes) else token


class Sequences(Encoded):
    """Item i is `codes[offsets[i]:offsets[i + 1]]`, and code c stands for `tokens[c]`."""

    def __init__(self, codes: np.ndarray, sizes: np.ndarray, tokens: list[Token], kinds: Set[type] = frozenset()):
        self.codes, self.sizes, self.tokens = codes, sizes, tokens  # int32, int64
        self.offsets = np.zeros(len(sizes) + 1, np.int64)
        np.cumsum(sizes, out=self.offsets[1:])
        self.kinds = kinds  # which of str and bytes were among the items

    @staticmethod
    def empty(tokens: list[Token]) -> Sequences:
        """No items, but a code for each of these tokens, into which other collections can be translated."""
        return Sequences(np.zeros(0, np.int32), np.zeros(0, np.int64), tokens)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.codes[self.offsets[index] : self.offsets[index + 1]]

    @cached_property
    def code_of(self) -> dict[Token, int]:
        return {token: code for code, token in enumerate(self.tokens)}

    def translation(self, other: Sequences) -> np.ndarray:
        """For each code here, the same token's code in `other`, or ABSENT."""
        if other.tokens is self.tokens:
            return np.arange(len(self.tokens), dtype=np.int32)
        return np.array([other.code_of.get(token, ABSENT) for token in self.tokens], np.int32)

    def translated(self, other: Sequences) -> Sequences:
        """These items with the codes of `other`."""
        if other.tokens == self.tokens:
            return self
        return Sequences(self.translation(other)[self.codes], self.sizes, other.tokens, self.kinds)

    def renamed(self, rename: Callable[[Token], Token]) -> Sequences:
        """These items with each token replaced by `rename(token)`. Tokens that get one name get one code."""
        code_of: dict[Token, int] = {}
        merged = np.array([code_of.setdefault(rename(token), len(code_of)) for token in self.tokens], np.int32)
        codes = self.codes if len(code_of) == len(self.tokens) else merged[self.codes]
        return Sequences(codes, self.sizes, list(code_of), self.kinds)

    def take(self, indices: np.ndarray) -> Self:
        """The collection of these items, with the same codes for the same tokens."""
        sizes = self.sizes[indices]
        if sizes.sum() > LONG_ITEM * len(sizes):
            codes = np.concatenate([self[i] for i in indices])
        else:
            shifts = self.offsets[indices] - (np.cumsum(sizes) - sizes)
            codes = self.codes[np.repeat(shifts, sizes) + np.arange(sizes.sum())]
        return type(self)(codes, sizes, self.tokens, self.kinds)

    def identities(self) -> list[Hashable]:
        data, ends = self.codes.tobytes(), (self.offsets * self.codes.itemsize).tolist()
        return [data[start:end] for start, end in zip(ends, ends[1:], strict=False)]  # noqa: RUF007

    def fingerprint(self) -> bytes:
        # Codes are renumbered by their tokens' order, since "ab" and ["a", "b"] need not get the same ones.
        used = np.zeros(len(self.tokens), bool)
        used[self.codes] = True
        names = sorted((ascii(self.tokens[code]), code) for code in np.flatnonzero(used))
        ranks = np.zeros(len(self.tokens), "<i4")
        ranks[[code for _, code in names]] = np.arange(len(names))
        digest = hashlib.sha256(ascii([len(self), *(name for name, _ in names)]).encode())
        digest.update(self.sizes.astype("<i8").data)
        digest.update(ranks[self.codes].data)
        return digest.digest()

    def check_comparable(self, other: Sequences) -> None:
        _check_one_kind(self.kinds | other.kinds)


def encode_sequences(items: Items, tokenizer: Tokenizer, name: str, ignore_case: bool = False) -> Sequences:
    """The items as codes. With `ignore_case` the tokens are those of `fold_case`, and no position moves."""
    if is_table(items):
        items = _table_rows(items, name)
    types = set(map(type, items))
    if any(issubclass(kind, biopython_types()) for kind in types):
        items = [_letters(item, position, name) for position, item in enumerate(items)]
        types = set(map(type, items))
    kinds = {kind for kind, bases in ((str, str), (bytes, bytes | bytearray)) for t in types if issubclass(t, bases)}
    _check_one_kind(kinds)
    characters = tokenizer is None and all(issubclass(kind, str) for kind in types)
    if all(map(str.isascii, items)) if characters else all(issubclass(kind, bytes) for kind in types):
        return _encode_bytes(items, kinds, ignore_case)
    if characters:
        codes, used = renumber(np.frombuffer("".join(items).encode("utf-32-le", "surrogatepass"), "<u4"))
        encoded = Sequences(codes, _sizes(items), list(map(chr, used)), kinds)
    elif types == {np.ndarray} and _are_integer_arrays(items):
        codes, used = renumber(np.concatenate(items))
        return Sequences(codes, _sizes(items), list(used), kinds)
    else:
        if ignore_case and bytes in kinds:  # once encoded, their letters could not be told from other items' integers
            items = [item.lower() if isinstance(item, bytes | bytearray) else item for item in items]
        encoded = _encode_tokens(items, tokenizer, name, kinds)
    return encoded.renamed(fold_case) if ignore_case else encoded


def encode_pair(s: Any, t: Any, tokenizer: Tokenizer, ignore_case: bool = False) -> tuple[np.ndarray, int] | None:
    """Codes of two strings or two lists of plain tokens, and where the second starts; None for other items.

    Two strings are put in their own order, so that K(s, t) and K(t, s) are rounded alike.
    """
    if type(s) is type(t) is str:
        if ignore_case and tokenizer is None:
            s, t = (text.lower() if text.isascii() else "".join(map(fold_case, text)) for text in (s, t))  # type: ignore[arg-type]
        s, t = sorted((s, t))
        if tokenizer is None:
            return np.frombuffer(bytearray(s + t, "utf-32-le", "surrogatepass"), "<i4"), len(s)
        if isinstance(tokenizer, str):
            s, t = map(TOKENIZERS[tokenizer], (s, t))
    if not (type(s) is type(t) is list and set(map(type, s + t)) <= {str, int}):
        return None
    code_of: dict[Token, int] = {}
    tokens = map(fold_case, s + t) if ignore_case else s + t
    return np.array([code_of.setdefault(token, len(code_of)) for token in tokens], np.int32), len(s)


def _encode_bytes(items: Items, kinds: Set[type], ignore_case: bool) -> Sequences:
    """ASCII text or bytes. One pass finds the alphabet and a second writes the codes, each a chunk at a time."""
    sizes = _sizes(items)
    codes = np.empty(sizes.sum(), np.int32)
    step = max(_CHUNK * len(items) // max(len(codes), 1), 1)

    def chunks() -> Iterable[bytes]:
        for start in range(0, len(items), step):
            yield (
                "".join(items[start : start + step]).encode() if str in kinds else b"".join(items[start : start + step])
            )

    seen = b""
    for chunk in chunks():
        while chunk := chunk.translate(None, seen):  # deleting the known symbols is far faster than a set of them all
            seen += bytes(set(chunk[:1024]))
    folded = seen.lower() if ignore_case else seen
    used = sorted(set(folded))
    table, end = bytes.maketrans(seen, bytes(map(used.index, folded))), 0
    for chunk in chunks():
        codes[end : end + len(chunk)] = np.frombuffer(chunk.translate(table), np.uint8)
        end += len(chunk)
    return Sequences(codes, sizes, list(map(chr, used)) if str in kinds else list(used), kinds)


def _letters(item: Any, position: int, name: str) -> Any:
    """Biopython's Seq or SeqRecord as a string, and any other item as it is."""
    if not isinstance(item, biopython_types()):
        return item
    sequence: Any = getattr(item, "seq", item)
    if sequence is None or not sequence.defined:
        raise ItemError(name, position, "is a sequence whose letters are not known; drop it")
    return str(sequence)


def _encode_tokens(items: Items, tokenizer: Tokenizer, name: str, kinds: Set[type]) -> Sequences:
    code_of: dict[Token, int] = defaultdict(count().__next__)
    codes, sizes = [np.zeros(0, np.int32)], [np.zeros(0, np.int64)]
    batch = 1024  # only this many items exist as Python tokens at a time
    for start in range(0, len(items), batch):
        lists = [_tokens(item, tokenizer, i, name) for i, item in enumerate(items[start : start + batch], start)]
        tokens = list(chain.from_iterable(lists))
        if not set(map(type, tokens)) <= {str, int, bytes}:
            tokens = [token for i, some in enumerate(lists, start) for token in _plain_tokens(some, i, name)]
        codes.append(np.fromiter(map(code_of.__getitem__, tokens), np.int32, len(tokens)))
        sizes.append(_sizes(lists))
    return Sequences(np.concatenate(codes), np.concatenate(sizes), list(code_of), kinds)


def _tokens(item: Any, tokenizer: Tokenizer, position: int, name: str) -> Any:
    if isinstance(item, str) and tokenizer is not None:
        if isinstance(tokenizer, str):
            return TOKENIZERS[tokenizer](item)
        tokens = tokenizer(item)
        if isinstance(tokens, Set | Mapping) or not isinstance(tokens, Iterable):
            raise TypeError(
                f"the tokenizer must return tokens in order, but gave {type(tokens).__name__} "
                f"for item {position} of {name}"
            )
        return list(tokens)
    if isinstance(item, str | bytes | bytearray | list | tuple):
        return item
    check_present(item, position, name)
    if len(getattr(item, "shape", ())) == 1:
        return np.asarray(item).tolist()
    forms = "a str, bytes, a list of tokens or a 1-D integer array"
    raise ItemError(name, position, f"is {type(item).__name__}; a sequence must be {forms}")


def _plain_tokens(tokens: Iterable[Any], position: int, name: str) -> list[Token]:
    try:
        return list(map(plain_token, tokens))
    except TypeError as error:
        raise ItemError(name, position, f"cannot be read: {error}") from None


def _table_rows(table: Items, name: str) -> list[np.ndarray]:
    # A single column of text would otherwise pass for sequences of one token each, and score 0 throughout.
    if not is_array(table) or (table.shape[1] == 1 and np.asarray(table).dtype.kind in "OUST"):
        raise TypeError(f"{name} is a table; pass the column that holds the sequences, or use kernel.on(column)")
    return list(np.asarray(table))


def _are_integer_arrays(arrays: list[np.ndarray]) -> bool:
    """Whether these are 1-D integer arrays that can be joined exactly. NumPy joins int64 and uint64 as floats."""
    types = {(array.ndim, array.dtype) for array in arrays}
    plain = all(ndim == 1 and dtype.kind in "iu" for ndim, dtype in types)
    return plain and np.result_type(*(dtype for _, dtype in types)).kind in "iu"


def renumber(values: np.ndarray) -> tuple[np.ndarray, list[int]]:
    """Each value's rank among the distinct values, and those values."""
    top = int(values.max(initial=0))
    if top > max(len(values), 4096) or values.min(initial=0) < 0:
        used, codes = np.unique(values, return_inverse=True)
        return codes.astype(np.int32), used.tolist()
    seen = np.zeros(top + 1, bool)
    seen[values] = True
    return (seen.cumsum(dtype=np.int32) - 1)[values], np.flatnonzero(seen).tolist()


def _sizes(items: list[Any]) -> np.ndarray:
    return np.fromiter(map(len, items), np.int64, len(items))


def _check_one_kind(kinds: Set[type]) -> None:
    if len(kinds) > 1:
        raise TypeError("str and bytes items share no symbol, so one call cannot mix them; decode the bytes first")
