"""Tokens: what may be one, how a text is split into them, and how their case is folded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any, Literal

import numpy as np

Token = str | int | bytes | tuple[Any, ...]
Tokenizer = Literal["words", "smiles"] | Callable[[str], Iterable[Token]] | None

# An atom in brackets, a halogen of two letters, a ring number above 9, a dative bond, or any other visible character.
_SMILES = re.compile(r"\[[^\[\]]*\]|Cl|Br|%[0-9]{2}|%\([0-9]+\)|->|<-|\S")

TOKENIZERS: dict[str, Callable[[str], list[str]]] = {"words": str.split, "smiles": _SMILES.findall}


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
