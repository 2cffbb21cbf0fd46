"""What each option of a kernel costs beside the kernel without it, on one thread."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np

import gapkernel as gk
from benchmarks.inputs import LETTERS
from benchmarks.measuring import Data, Row, race, random_strings

ONE_THREAD = {"engine": "dp", "device": "cpu", "n_jobs": 1}


def run(data: Data) -> Iterator[Row]:
    yield from substrings_and_gaps(data)
    yield from token_weights(data)
    yield from ({"measure": name, "value": value} for name, value in extensions())
    with gk.options(n_jobs=1, device="cpu"):
        yield from several_lengths()


def substrings_and_gaps(data: Data) -> Iterator[Row]:
    dna = data.items("dna_tf_ep300.fasta", lambda: random_strings(4000, 100, "ACGT"))
    text = data.items("reuters_lodhi470.tsv", lambda: random_strings(470, 550, "   eeettaaooiinnsshrdlcumwfgypb"))
    with gk.options(n_jobs=1, device="cpu"):
        for (name, items), length, few in ((text, (3, 5), 150), (text, "all", 150), (dna, 3, 300), (dna, (5, 8), 300)):
            for engine, some in (("features", items[:2000]), ("dp", items[:few])):
                binary = gk.Substring(length, binary=True).with_options(engine=engine)
                changed = binary.replace(binary=False, intersection=True)
                yield compared("intersection, over binary", changed, binary, name, some, "2")
        for length in (6, (1, 10)):
            plain = gk.Substring(length)
            yield compared("reverse_complement", plain.replace(reverse_complement=True), plain, dna[0], dna[1][:2000])
        yield compared("ignore_case", gk.Substring(5, ignore_case=True), gk.Substring(5), *text)
        yield compared("ignore_case", gk.Subsets(ignore_case=True), gk.Subsets(), *text)
        for gaps in (1, 2):
            yield compared(
                f"max_gaps={gaps}", gk.Subsequence(5, max_gaps=gaps), gk.Subsequence(5), text[0], text[1][:150]
            )


def compared(option: str, changed: gk.Kernel, plain: gk.Kernel, name: str, items: list[str], target: str = "") -> Row:
    for kernel in (changed, plain):
        kernel.gram(items[:20])
    ours, before = race([partial(changed.gram, items), partial(plain.gram, items)], 2)
    length = getattr(plain, "length", "all")
    row = {
        "option": option,
        "length": length,
        "corpus": f"{len(items):,} of {name}",
        "engine": changed.plan(items).engine,
    }
    return row | {"s": ours, "without it s": before, "ratio": ours / before, "target, at most": target}


def token_weights(data: Data, count: int = 300) -> Iterator[Row]:
    rng = np.random.default_rng(0)

    def generate() -> list[str]:
        sizes = rng.lognormal(np.log(90), 0.8, count).astype(int)
        return [" ".join(f"w{rank}" for rank in rng.zipf(1.2, size) % 20000) for size in sizes]

    name, texts = data.items("reuters_modapte.tsv", generate)
    items = [text.split() for text in texts[:: len(texts) // count][:count]]
    counts = Counter(word for item in items for word in set(item))
    idf = {word: math.log(1 + count / n) for word, n in counts.items()}
    gaps = {word: 2 - 2 * weight / math.log(2 + count) for word, weight in idf.items()}
    cases = {
        "match_weights": {"match_weights": idf},
        "gap_weights": {"gap_weights": gaps},
        "both weights": {"match_weights": idf, "gap_weights": gaps},
    }
    for length, dtype in ((3, "float64"), (5, "float64"), (5, "float32")):
        kernels = [gk.Subsequence(length, **parameters) for parameters in ({}, *cases.values())]
        plain, *times = race([partial(kernel.gram, items, dtype=dtype, **ONE_THREAD) for kernel in kernels], 3)
        row = {"share of the plain rate on": f"{count} of {name}, {len(counts):,} words", "length": length}
        yield row | {"dtype": dtype} | {case: plain / time for case, time in zip(cases, times, strict=True)}


def extensions() -> Iterator[tuple[str, str]]:
    X, S = random_strings(200, 120, LETTERS), gk.Subsequence
    soft = S(5, similarity=gk.Similarity(LETTERS, (np.eye(len(LETTERS)) + 1) / 2))

    def ratios(numerator: partial[object], denominator: partial[object]) -> str:
        options = [{"dtype": dtype, "n_jobs": 1, "engine": "dp", "device": "cpu"} for dtype in ("float64", "float32")]
        found = [np.divide(*race([partial(numerator, **o), partial(denominator, **o)], 5)) for o in options]
        return f"{found[0]:.2f} in float64, {found[1]:.2f} in float32"

    for name, kernel in (
        ("n = 5, both decays", S(5, match_decay=0.6)),
        ("five weights and both decays", S(dict.fromkeys(range(1, 6), 1.0), match_decay=0.6)),
        ('"all", both decays', S("all", match_decay=0.4)),
    ):
        yield f"time of `gradient` over `gram`: {name}", ratios(partial(kernel.gradient, X), partial(kernel.gram, X))
    yield "rate of soft matches over hard ones, 27 symbols", ratios(partial(S(5).gram, X), partial(soft.gram, X))


def several_lengths() -> Iterator[Row]:
    items = random_strings(400, 120, LETTERS)
    for dtype in ("float64", "float32"):
        one, several = race([partial(gk.Subsequence(length).gram, items, dtype=dtype) for length in (5, (1, 5))], 5)
        yield {"400 random strings of 120": dtype, "length=(1, 5) over length=5, target 1.25": several / one}
