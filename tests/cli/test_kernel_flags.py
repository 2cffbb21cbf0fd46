import shlex
from pathlib import Path

import click
import pytest

import gapkernel as gk
from gapkernel.cli.kernels import KERNELS, build_kernel, kernel_flags

FILES = {
    "weights.tsv": "the\t0.25\n \t0.5\nNew York 1\n",
    "twice.tsv": "a 1\na 0.5\n",
    "matrix.txt": "# A comment\n   A  C\nA  2 -1\nC -1  3\n",
    "empty.txt": "",
}


@pytest.fixture
def built(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    command = click.Command("build", params=[*kernel_flags()])
    return lambda flags: build_kernel(command.make_context("build", shlex.split(flags)).params)


def test_every_kernel_that_needs_no_function_has_a_name():
    kinds = {kind for kind in vars(gk).values() if isinstance(kind, type) and issubclass(kind, gk.Kernel)}
    assert kinds - set(KERNELS.values()) == {gk.Kernel, gk.Features, gk.Pairwise}


@pytest.mark.parametrize(
    ("flags", "kernel"),
    [
        ("--kernel lsgkm", gk.LSGKM()),
        (
            "--kernel LSGKM --length 8 --informative 5 --mismatches 2 --estimate none --center 50,20 "
            "--unknown A --rbf 2",
            gk.LSGKM(8, informative=5, mismatches=2, estimate=None, center=(50, 20), unknown="A").rbf(2),
        ),
        ("--kernel weighted-degree --length 8 --shift 2", gk.WeightedDegree(8, shift=2)),
        ("--kernel lsgkm --no-reverse-complement --estimate full", gk.LSGKM(reverse_complement=False, estimate="full")),
        (
            "--kernel local-alignment --scores PAM250 --beta 0.25 --gap-open 9.5 --gap-extend 2 --no-log",
            gk.LocalAlignment("PAM250", beta=0.25, gap_open=9.5, gap_extend=2, log=False),
        ),
        ("--kernel local-alignment --scores matrix.txt", gk.LocalAlignment((["A", "C"], [[2, -1], [-1, 3]]))),
        ("--similarity blosum62", gk.Subsequence(similarity=gk.Similarity.from_scores("BLOSUM62"))),
        ("--max-gaps 0 --ignore-case", gk.Subsequence(max_gaps=0, ignore_case=True)),
        ("--match-weights weights.tsv", gk.Subsequence(match_weights={"the": 0.25, " ": 0.5, "New York": 1})),
        ("--gap-weights weights.tsv", gk.Subsequence(gap_weights={"the": 0.25, " ": 0.5, "New York": 1})),
        ("--kernel substring --intersection --tokenizer smiles", gk.Substring(intersection=True, tokenizer="smiles")),
        ("--kernel substring --reverse-complement", gk.Substring(reverse_complement=True)),
        ("--kernel subsets --tokenizer characters --tanimoto", gk.Subsets(tokenizer=None).tanimoto()),
    ],
)
def test_flags_build_the_kernel(flags, kernel, built):
    assert built(flags) == kernel


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gap-weights matrix.txt", "matrix.txt: '# A comment' is not a token and a number"),
        ("--gap-weights twice.tsv", "'a' is listed twice"),
        ("--kernel local-alignment --scores weights.tsv", "weights.tsv is not a substitution matrix"),
        ("--kernel local-alignment --scores empty.txt", "empty.txt is not a substitution matrix"),
        ("--kernel local-alignment --scores absent.txt", "absent.txt"),
        ("--kernel lsgkm --center 50", "M and H"),
        ("--kernel lsgkm --max-gaps 1", "the lsgkm kernel has no --max-gaps"),
        ("--rbf 0", "gamma"),
    ],
)
def test_bad_values_are_named(flags, message, built):
    with pytest.raises((ValueError, click.BadParameter), match=message):
        built(flags)
