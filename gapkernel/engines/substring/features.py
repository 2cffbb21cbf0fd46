"""The substring kernel's explicit features: as a named list, and as a feature map."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gapkernel.backends.listing.named import named_features, named_size
from gapkernel.backends.listing.occurrences import ONCE, SUMMED
from gapkernel.backends.listing.patterns import SubstringLister
from gapkernel.backends.listing.sparse_map import sparse_map
from gapkernel.core.feature_lists import check_listable
from gapkernel.core.feature_map import FeatureMap
from gapkernel.core.options import Options
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.spectrum import Spectrum
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def substring_map(spectrum: Spectrum, items: Sequences, options: Options) -> FeatureMap | None:
    lister = _lister(spectrum.without_negligible_lengths(), items)
    return sparse_map(lister, items, options) if lister.holds(items) else None


def list_substrings(spectrum: Spectrum, items: Sequences, scale: Wide) -> tuple[csr_array, list[Any]]:
    """A column for each substring, named by its tuple of tokens. The shorter come first."""
    lister = _lister(spectrum, items)
    check_listable(*named_size(lister, items, len(spectrum.lengths.weights(items.longest))), "fewer lengths")
    matrix, names = named_features(lister, items, scale)
    order = np.argsort(np.fromiter(map(len, names), np.int64, len(names)), kind="stable")
    return matrix[:, order].sorted_indices(), [names[column] for column in order.tolist()]


def _lister(spectrum: Spectrum, items: Sequences) -> SubstringLister:
    return SubstringLister(items.tokens, spectrum.lengths, spectrum.decay, repeats=ONCE if spectrum.binary else SUMMED)
