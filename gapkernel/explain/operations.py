"""`explain` and `attribute`: each term of a sum of kernels explains itself, and the results are added here."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapkernel.core.errors import UnsupportedError
from gapkernel.core.kernel import Attribution, Contributions, Term
from gapkernel.encoding.sequences import Token
from gapkernel.explain.explanation import Explanation
from gapkernel.numerics.wide import Wide, in_range


def explain(whole: Term, top: int) -> Explanation:
    """The `Explanation` of a kernel's value for one pair, with its `top` features."""
    terms, constants = _terms(whole, "explain")
    attributions = [_attribution(term) for term in terms]
    features: Contributions = []
    for term, weights in zip(terms, attributions, strict=True):
        if top and (weights is None or weights[0].any()):
            features += term.kernel._explainer.contributions(term, top)
    features += [((), constant) for constant in constants if top]
    in_range(np.array([contribution for _, contribution in features]), "float64")
    features = sorted((feature for feature in features if feature[1]), key=lambda feature: -feature[1])[:top]

    tokens = None if None in attributions else _common_tokens([(term.row, term.columns) for term in terms])
    if tokens is None:
        return Explanation(whole.kernel.with_options(dtype="float64").pair(*whole.pair), features)
    left, right = (_added(attributions, side, sum(constants)) for side in (0, 1))
    letters = all(isinstance(token, str) and len(token) == 1 for side in tokens for token in side)
    spelt = letters and not any(getattr(term.kernel, "tokenizer", None) for term in terms)
    value = float(in_range(left.sum(keepdims=True), "float64")[0] if len(left) else sum(constants))
    return Explanation(value, features, left, right, tokens[0], tokens[1], "" if spelt else " ")


def attribute(whole: Term) -> np.ndarray:
    """A weight for each position of the row. Together they make its weighted sum of values."""
    terms, constants = _terms(whole, "attribute")
    if _common_tokens([(term.row,) for term in terms]) is None:
        raise UnsupportedError(
            f"the terms of {whole.kernel!r} read different tokens, so call attribute on each of them"
        )
    return _added([_attribution(term) for term in terms], 0, sum(constants))


def _terms(whole: Term, operation: str) -> tuple[list[Term], list[float]]:
    """The terms that read the items, each of which must have the `operation`, and what each constant adds."""
    terms, constants = [], []
    for term in whole.kernel._terms(whole):
        if term.kernel._is_constant:
            constants.append(float((term.scales * Wide.of(term.kernel.scale)).floats().sum()))
        elif term.kernel._explainer and (operation == "explain" or term.kernel._explainer.attribution):
            terms.append(term)
        else:
            raise term.kernel._unsupported(operation)
    return terms, constants


def _attribution(term: Term) -> Attribution | None:
    attribution = term.kernel._explainer.attribution
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):  # `_added` reports an overflow
        return attribution and attribution(term)


def _added(attributions: list[Any], side: int, constant: float) -> np.ndarray:
    """The weights of one side. A constant belongs to no position, so all of them share it."""
    with np.errstate(over="ignore", invalid="ignore"):
        total = np.sum([weights[side] for weights in attributions], axis=0)
        return in_range(total + constant / max(len(total), 1), "float64")


def _common_tokens(readings: list[Any]) -> tuple[tuple[Token, ...], ...] | None:
    """The tokens of s, or of s and t, if they are the same in each term's encoding of those."""
    found = {tuple(tuple(map(side.tokens.__getitem__, side[0].tolist())) for side in sides) for sides in readings}
    return found.pop() if len(found) == 1 else None
