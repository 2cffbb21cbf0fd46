"""`explain` and `attribute`: each term of a sum of kernels explains itself, and the results are added here."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from gapkernel.core.errors import UnsupportedError
from gapkernel.core.kernel import KernelLike
from gapkernel.core.terms import Attribution, Contributions, Term
from gapkernel.encoding.sequences import Token
from gapkernel.explain.explanation import Explanation
from gapkernel.numerics.wide import Wide, in_range


def explain(kernel: KernelLike, s: Any, t: Any, top: int = 10) -> Explanation:
    """The `Explanation` that `kernel.explain(s, t, top=top)` returns.

    >>> gk.explain.explain(gk.Substring(2, normalize=False), "cat", "car").value
    1.0
    """
    terms = list(kernel._terms(Term(kernel, *kernel._sides([s], [t]), Wide.ones(1), (s, t))))
    for term in terms:
        if not (term.kernel._explainer or term.kernel._is_constant):
            raise term.kernel._unsupported("explain")
    attributions = [_attribution(term) for term in terms]
    features: Contributions = []
    for term, weights in zip(terms, attributions, strict=True):
        if top and (weights is None or weights[0].any()):
            constant = term.kernel._is_constant
            features += [((), _constant([term]))] if constant else term.kernel._explainer.contributions(term, top)
    in_range(np.array([contribution for _, contribution in features]), "float64")
    features = sorted((feature for feature in features if feature[1]), key=lambda feature: -feature[1])[:top]

    tokens = _common_tokens(terms, both=True)
    if tokens is None:
        return Explanation(kernel.with_options(dtype="float64").pair(s, t), features)
    left, right = (_added(terms, attributions, side, len(tokens[side])) for side in (0, 1))
    letters = all(isinstance(token, str) and len(token) == 1 for side in tokens for token in side)
    spelt = letters and not any(getattr(term.kernel, "tokenizer", None) for term in terms)
    value = float(in_range(left.sum(keepdims=True), "float64")[0]) if len(left) else _constant(terms)
    return Explanation(value, features, left, right, tokens[0], tokens[1], "" if spelt else " ")


def attribute(kernel: KernelLike, s: Any, Y: Iterable[Any], weights: Any) -> np.ndarray:
    """The array that `kernel.attribute(s, Y, weights)` returns.

    >>> gk.explain.attribute(gk.Substring(1, normalize=False), "cat", ["car"], [2.0])
    array([2., 2., 0.])
    """
    row, columns = kernel._sides([s], Y)
    whole = Term(kernel, row, columns, Wide.of(_checked_weights(weights, len(columns))))
    terms = list(kernel._terms(whole))
    for term in terms:
        if not (_has_positions(term) or term.kernel._is_constant):
            raise term.kernel._unsupported("attribute")
    tokens = _common_tokens(terms, both=False)
    if tokens is None:
        raise UnsupportedError(f"the terms of {kernel!r} read different tokens, so call attribute on each of them")
    return _added(terms, [_attribution(term) for term in terms], 0, len(tokens[0]))


def _attribution(term: Term) -> Attribution | None:
    with np.errstate(over="ignore", invalid="ignore", under="ignore"):  # `_added` reports an overflow
        return term.kernel._explainer.attribution(term) if _has_positions(term) else None


def _has_positions(term: Term) -> bool:
    return bool(term.kernel._explainer and term.kernel._explainer.attribution)


def _constant(terms: Sequence[Term]) -> float:
    constants = [term.scales * Wide.of(term.kernel.scale) for term in terms if term.kernel._is_constant]
    return float(sum(constant.floats().sum() for constant in constants))


def _added(terms: Sequence[Term], attributions: Sequence[Attribution | None], side: int, size: int) -> np.ndarray:
    """The weights of one side. A constant belongs to no position, so all of them share it."""
    even = np.full(size, _constant(terms) / max(size, 1))
    with np.errstate(over="ignore", invalid="ignore"):
        return in_range(sum((weights[side] for weights in attributions if weights is not None), even), "float64")


def _common_tokens(terms: Sequence[Term], both: bool) -> tuple[tuple[Token, ...], ...] | None:
    """The tokens of s, and with `both` those of t, if every term reads the same ones."""
    readings = set()
    for term in terms:
        if _has_positions(term):
            sides = (term.row, term.columns) if both else (term.row,)
            readings.add(tuple(tuple(map(side.tokens.__getitem__, side[0].tolist())) for side in sides))
        elif not term.kernel._is_constant:
            return None
    return readings.pop() if len(readings) == 1 else None


def _checked_weights(weights: Any, count: int) -> np.ndarray:
    numbers = np.asarray(weights, np.float64)
    if numbers.shape not in ((count,), (1, count)):  # the second is an SVM's dual_coef_
        raise ValueError(f"weights must hold one number for each of the {count} items of Y, not {numbers.shape}")
    if not np.isfinite(numbers).all():
        raise ValueError("weights must hold no NaN or infinity")
    return numbers.ravel()
