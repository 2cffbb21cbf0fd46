"""The substring kernel's explicit features: as a named list, and as a feature map."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.listing.named import named_features, named_size
from gapkernel.backends.listing.patterns import SubstringLister
from gapkernel.backends.listing.sparse_map import MOST_BYTES, sparse_map
from gapkernel.backends.repeats import SMALLER, SUMMED
from gapkernel.core.feature_map import FeatureMap, check_listable
from gapkernel.core.options import Options
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.corpus_map import MOST_SYMBOLS, CorpusMap
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_LISTED = 16  # substrings for each symbol; past this, the automaton of the corpus is smaller than sparse rows


def substring_map(
    spectrum: Spectrum, alphabet: Alphabet | None, items: Sequences, options: Options
) -> FeatureMap | None:
    """Sparse rows, which solvers like best, unless the substrings are long and an automaton can serve."""
    lister = _lister(spectrum.without_negligible_lengths(), alphabet, items)
    listed = sparse_map(lister, items, options) if lister.holds(items) else None
    if listed and listed.source.total <= MOST_LISTED * items.total:
        return listed
    terms = spectrum.terms(items.longest)
    if terms and alphabet is None and spectrum.repeats == SUMMED and spectrum.lengths.given is None:
        corpus = CorpusMap(terms[0], items, options)
        if corpus.bytes <= (options.max_memory or MOST_BYTES) and items.total + len(items) <= MOST_SYMBOLS:
            return corpus
    return listed


def list_substrings(
    spectrum: Spectrum, alphabet: Alphabet | None, items: Sequences, scale: Wide
) -> tuple[csr_array, list[Any]]:
    """A column for each substring, named by its tuple of tokens. The shorter come first."""
    lister = _lister(spectrum, alphabet, items)
    check_listable(*named_size(lister, items, len(spectrum.lengths.weights(items.longest))), "fewer lengths")
    matrix, names = named_features(lister, items, scale)
    lengths = [len(name[0] if spectrum.repeats == SMALLER else name) for name in names]
    order = np.argsort(lengths, kind="stable")
    return matrix[:, order].sorted_indices(), [names[column] for column in order.tolist()]


def _lister(spectrum: Spectrum, alphabet: Alphabet | None, items: Sequences) -> SubstringLister:
    return SubstringLister(items.tokens, spectrum.lengths, spectrum.decay, repeats=spectrum.repeats, alphabet=alphabet)
