"""What each option of `Substring` costs beside the kernel without it, and what bounded gaps save, on one thread."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import gapkernel as gk
from benchmarks.measuring import Data, Row, race, random_strings


def run(data: Data) -> Iterator[Row]:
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
