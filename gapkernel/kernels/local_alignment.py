"""The local alignment kernel."""

from __future__ import annotations

from dataclasses import KW_ONLY

import numpy as np

from gapkernel.advice import advice
from gapkernel.cached import cached_property
from gapkernel.core.engine import Engine
from gapkernel.core.errors import ItemError
from gapkernel.core.options import Options
from gapkernel.encoding.collection import Items
from gapkernel.encoding.sequences import Sequences, Tokenizer, fold_case
from gapkernel.encoding.similarity import Scores, check_scores, folded_places, score_factors
from gapkernel.engines.alignment import AlignmentEngine, AlignmentRecurrence
from gapkernel.kernels.sequence_kernel import SequenceKernel
from gapkernel.kernels.value import check_number, parameter


class LocalAlignment(SequenceKernel):
    """K(s, t) = ln(Z) / beta, where Z = 1 + Σ exp(beta · score) over all local alignments (Saigo et al. 2004).

    An alignment's score is that of its matched symbols, less gap_open + (g − 1) · gap_extend for each gap of g symbols.
    As beta grows, K tends to the Smith-Waterman score. With `log` the kernel is slightly indefinite.

    Args:
        scores: a substitution matrix, as a name that Biopython knows or as (symbols, matrix).
        beta: how much the best alignment outweighs the others. It is above 0.
        gap_open: the cost of a gap's first symbol.
        gap_extend: the cost of each further symbol of a gap.
        log: take ln(Z) / beta in place of Z, which is far larger for a sequence with itself than with any other.
        tokenizer: None for characters, "words" to split at whitespace, "smiles", or a function, for str items.
        ignore_case: read all tokens in lower case, those of `scores` included.
        normalize: divide by sqrt(K(s, s) · K(t, t)).

    >>> round(gk.LocalAlignment(normalize=False).pair("HEAGAWGHEE", "PAWHEAE"), 6)
    20.972181
    """

    scores: Scores = parameter("BLOSUM62", check_scores)
    _: KW_ONLY
    beta: float = parameter(0.5, check_number)
    gap_open: float = parameter(11, check_number, zero=True)
    gap_extend: float = parameter(1, check_number, zero=True)
    log: bool = True
    tokenizer: Tokenizer = None
    ignore_case: bool = False
    normalize: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self._recurrence  # noqa: B018 (this refuses scores whose exponentials fit no float)

    @cached_property
    def _recurrence(self) -> AlignmentRecurrence:
        symbols, factors = score_factors(self.scores, self.beta)
        if self.ignore_case:
            places = folded_places(symbols)
            symbols, factors = tuple(places), factors[np.ix_(*[list(places.values())] * 2)]
        # No alignment can repay a cost of 10^12, and its exponential still has an exponent that fits an integer.
        gap_open, gap_extend = (min(self.beta * cost, 1e12) for cost in (self.gap_open, self.gap_extend))
        return AlignmentRecurrence(symbols, factors, gap_open, gap_extend, self.beta, self.log)

    def _encode(self, items: Items, name: str) -> Sequences:
        encoded = self._read(items, name)
        symbols = set(self._recurrence.symbols)
        unknown = np.array([token not in symbols for token in encoded.tokens], bool)
        if not unknown.any():
            return encoded
        first = int(unknown[encoded.codes].argmax())
        item, token = int(np.searchsorted(encoded.offsets, first, "right")) - 1, encoded.tokens[encoded.codes[first]]
        way_out = "remove it, or give scores that cover it"
        if fold_case(token) in set(map(fold_case, symbols)):
            way_out = "pass $ignore_case"
        elif bytes in encoded.kinds and not any(isinstance(symbol, int) for symbol in symbols):
            way_out = "decode the bytes first"
        elif symbols & {"X", "x"}:
            way_out = f"replace it with X, {way_out}"
        position, matrix = first - encoded.offsets[item], self.scores if isinstance(self.scores, str) else "the matrix"
        cause = f"has {token!r} at position {position}, which has no score in {matrix}"
        raise ItemError(name, item, advice(cause, way_out, ignore_case=True))

    def _raw_engine(self, rows: Sequences, columns: Sequences, options: Options) -> Engine:
        return AlignmentEngine(self._recurrence, rows, columns, options)
