"""The substring kernel's explicit features: as a named list, and as a feature map.

Long substrings are too many to list, so their map is one suffix automaton of the whole corpus, whose items are joined
by a separator. The substrings of one state occur at the same positions, so they share one weight: the sum, over those
positions, of the weight of the item there. An item is scored by reading it through the automaton.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gapkernel.backends.costs import COSTS
from gapkernel.backends.growth import SMALLER, SUMMED, LengthWeights, between
from gapkernel.backends.listing.lister import Lister, named_features
from gapkernel.backends.listing.sparse_map import LARGEST, MOST_BYTES, largest_rows, sparse_map
from gapkernel.backends.simd.emitter import stopped
from gapkernel.core.feature_map import FeatureMap, FeatureWeights, new_weights
from gapkernel.core.options import Options
from gapkernel.core.threads import batches, run_each
from gapkernel.encoding.alphabet import Alphabet
from gapkernel.encoding.sequences import Sequences
from gapkernel.engines.substring.automaton import AUTOMATON_BYTES, POLL, ROOT, Automaton, advance, build
from gapkernel.engines.substring.engines import Spectrum
from gapkernel.jit import jit
from gapkernel.numerics.compiled import kahan
from gapkernel.numerics.wide import Wide

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MOST_LISTED = 16  # substrings for each symbol; past this, the automaton of the corpus is smaller than sparse rows
MOST_SYMBOLS = 2**28  # the slots of the edges are numbered in 32 bits
BATCH_SYMBOLS = 2**16
SLOWNESS = 4  # of an automaton that is far larger than the CPU's cache


def substring_map(
    spectrum: Spectrum, alphabet: Alphabet | None, items: Sequences, options: Options
) -> FeatureMap | None:
    """Sparse rows, which solvers like best, unless the substrings are long and an automaton can serve."""
    listed = sparse_map(_lister(spectrum.without_negligible_lengths(), alphabet, items), items, options)
    if listed and listed.source.occurrences.sum() <= MOST_LISTED * items.total:
        return listed
    terms = spectrum.terms(items.longest)
    if terms and alphabet is None and spectrum.repeats == SUMMED and spectrum.lengths.given is None:
        corpus = CorpusMap(terms[0], items, options)
        if corpus.bytes <= (options.max_memory or MOST_BYTES) and items.total + len(items) <= MOST_SYMBOLS:
            return corpus
    return listed


def list_substrings(
    spectrum: Spectrum, alphabet: Alphabet | None, items: Sequences, scale: Callable[[], Wide]
) -> tuple[csr_array, list[Any]]:
    """A column for each substring, named by its tuple of tokens. The shorter come first."""
    matrix, names = named_features(_lister(spectrum, alphabet, items), items, scale, "fewer lengths")
    lengths = [len(name[0] if spectrum.repeats == SMALLER else name) for name in names]
    order = np.argsort(lengths, kind="stable")
    return matrix[:, order].sorted_indices(), [names[column] for column in order.tolist()]


def _lister(spectrum: Spectrum, alphabet: Alphabet | None, items: Sequences) -> Lister:
    return Lister(items.tokens, spectrum.lengths, spectrum.decay, repeats=spectrum.repeats, alphabet=alphabet)


class Corpus(NamedTuple):
    known: Sequences  # no items, and the corpus's tokens
    text: np.ndarray  # each item's codes, and after them the separator, which is the code after the last token's
    automaton: Automaton
    term: LengthWeights

    def factors(self, scale: Wide) -> np.ndarray:
        """A column of each item's scale, with its half of the exponent of the lengths' weights."""
        return (scale * Wide.of(1.0, self.term.exponent).sqrt()).floats()[:, None]


class CorpusMap(FeatureMap):
    """For counts that are multiplied, and weights of lengths that make one `term` and never rise."""

    route, further_column = "suffix automaton", 0.1

    def __init__(self, term: LengthWeights, items: Sequences, options: Options) -> None:
        super().__init__(items, options)
        self.term, symbols = term, items.total + len(items)
        self.setup_seconds = SLOWNESS * symbols * COSTS.automaton_build
        self.product_seconds = 3 * SLOWNESS * symbols * COSTS.automaton_read
        self.bytes = (AUTOMATON_BYTES + 64) * (symbols + 1) + 64 * len(term.weights)
        self.weight_bytes = 32 * symbols  # two numbers for each state, and up to two states for each symbol

    def ready(self, scale: Wide) -> bool:
        items = self.items
        text = np.insert(items.codes, items.offsets[1:], len(items.tokens))
        room = Automaton.room(len(text))
        size, _ = _interruptible(partial(build, text, room), self.setup_seconds)
        known = Sequences.empty(items.tokens)
        self.corpus = Corpus(known, text, Automaton(room.states[:size], room.edges, room.order[: size - 1]), self.term)
        self.scale, self.factors = scale, self.corpus.factors(scale)
        self.owners = np.repeat(np.arange(len(items), dtype=np.int32), items.sizes + 1)
        return bool(np.abs(self.factors).max(initial=0) < LARGEST)

    def fold(self, V: np.ndarray) -> CorpusWeights:
        automaton, scaled = self.corpus.automaton, np.ascontiguousarray(V * self.factors)
        weights, suffixes = np.split(new_weights(2 * len(automaton.states), V.shape[1]), 2)
        folding = partial(_fold, automaton, self.term.sums, self.owners, scaled, weights, suffixes)
        _interruptible(folding, self.product_seconds)
        return CorpusWeights(self.corpus, weights, suffixes)


class CorpusWeights(FeatureWeights):
    """By [state, output]: the weight of its substrings, and the sum over all the suffixes of its longest one."""

    def __init__(self, corpus: Corpus, weights: np.ndarray, suffixes: np.ndarray) -> None:
        self.corpus, self.weights, self.suffixes = corpus, weights, suffixes

    def scores(self, items: Sequences, scale: Wide, options: Options) -> np.ndarray:
        (known, _, automaton, term), out = self.corpus, np.zeros((len(items), self.weights.shape[1]))
        codes = items.translated(known).codes

        def read(run: slice, control: np.ndarray) -> None:
            offsets, errors = items.offsets[run.start : run.stop + 1], np.zeros(out.shape[1])
            _read(codes, offsets, automaton, term.sums, self.weights, self.suffixes, errors, control, out[run])

        seconds = SLOWNESS * items.total * COSTS.automaton_read
        run_each(read, batches(items.sizes + 1, BATCH_SYMBOLS), threads=options.threads, seconds=seconds)
        return out * self.corpus.factors(scale)

    def top_features(self, k: int) -> list[tuple[Any, np.ndarray]]:
        """A state's shortest substring that counts is its heaviest, so the best `k` lie in the best `k` states."""
        known, text, (states, _, _), term = self.corpus
        roots = np.append(np.sqrt(term.weights), 0)  # the weights already hold the exponent
        separators = np.where(text == len(known.tokens), np.arange(1, len(text) + 1), 0)
        ends, starts = states["end"], np.append(0, np.maximum.accumulate(separators))
        shortest = np.maximum(states["length"][states["link"]] + 1, term.shortest)
        longest = np.minimum(states["length"], ends - starts[ends])  # a longer one would hold a separator
        heaviest = roots[shortest.clip(max=len(roots) - 1)] * (shortest <= longest)
        found = [
            (state, n)
            for state in largest_rows(self.weights * heaviest[:, None], k).tolist()
            for n in range(shortest[state], min(longest[state] + 1, shortest[state] + k, len(roots)))
        ]
        weights = np.array([self.weights[state] * roots[n] for state, n in found]).reshape(-1, self.weights.shape[1])
        best = [(*found[row], weights[row]) for row in largest_rows(weights, k)]
        return [(tuple(known.tokens[c] for c in text[ends[s] - n : ends[s]].tolist()), weight) for s, n, weight in best]


def _interruptible(work: Callable[[np.ndarray], Any], seconds: float) -> Any:
    """work(control), on a worker so that this thread hears Ctrl-C."""
    return run_each(lambda _, control: work(control), [None], threads=1, seconds=seconds)[0]


@jit(_nrt=False)
def _fold(automaton, sums, owners, V, weights, suffixes, control):  # type: ignore[no-untyped-def]
    """Fill in the arrays of `CorpusWeights`. `owners` gives the item at each position, and V the items' weights.

    A state occurs wherever the states that link to it do, so the first pass adds each state's weight to its link's. The
    second goes the other way, and extends the link's sum over suffixes by the state's own substrings.
    """
    states, _, order = automaton
    for place, state in enumerate(order):
        if place & POLL == 0 and stopped(control):
            return
        link, end = states[state].link, states[state].end
        for output in range(V.shape[1]):
            if states[state].length == end:  # the state of a prefix of the text, where one occurrence ends
                weights[state, output] += V[owners[end - 1], output]
            # `suffixes` first holds the rounding errors, since a link may have millions of states.
            total, error = weights[link, output], suffixes[link, output]
            weights[link, output], suffixes[link, output] = kahan(total, error, weights[state, output])
    for output in range(V.shape[1]):
        weights[ROOT, output] = suffixes[ROOT, output] = 0.0
    for place, state in enumerate(order[::-1]):
        if place & POLL == 0 and stopped(control):
            return
        link = states[state].link
        own = between(sums, states[link].length, states[state].length)
        for output in range(V.shape[1]):
            suffixes[state, output] = suffixes[link, output] + own * weights[state, output]


@jit(_nrt=False)
def _read(codes, offsets, automaton, sums, weights, suffixes, errors, control, out):  # type: ignore[no-untyped-def]
    """Add to out[i] the weights of all the substrings of item i: at each position, the suffixes of its longest match.

    `errors` has room for the rounding error of each output's sum.
    """
    states, edges, _ = automaton
    for i in range(len(out)):
        state = length = np.int64(ROOT)
        errors[:] = 0.0
        for at in range(offsets[i], offsets[i + 1]):
            if at & POLL == 0 and stopped(control):
                return
            state, length = advance(states, edges, state, length, np.int64(codes[at]))
            if length:
                link = states[state].link
                own = between(sums, states[link].length, length)
                for output in range(len(errors)):
                    value = suffixes[link, output] + own * weights[state, output]
                    out[i, output], errors[output] = kahan(out[i, output], errors[output], value)
