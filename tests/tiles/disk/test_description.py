"""Stored matrices hold these descriptions and fingerprints, so no release may change them."""

from dataclasses import MISSING, fields

import pytest

import gapkernel as gk
from gapkernel.tiles.store import describe, fingerprint

# A description leaves out defaults, so a changed default would pass one kernel off as another.
DEFAULTS = {
    gk.Subsequence: {
        "length": 3,
        "decay": 0.5,
        "match_decay": None,
        "tokenizer": None,
        "similarity": None,
        "normalize": True,
    },
    gk.Substring: {"length": "all", "decay": 1.0, "binary": False, "tokenizer": None, "normalize": True},
    gk.Mismatch: {
        "length": 5,
        "mismatches": 1,
        "alphabet": None,
        "reverse_complement": False,
        "unknown": "error",
        "normalize": True,
    },
    gk.GappedKmer: {
        "length": 10,
        "informative": 6,
        "alphabet": None,
        "reverse_complement": False,
        "unknown": "error",
        "normalize": True,
    },
    gk.Subsets: {"size": "all", "decay": 1.0, "tokenizer": "words", "normalize": True},
    gk.Polynomial: {"degree": 2, "gamma": 1.0, "coef0": 1.0, "normalize": False},
    gk.Subtree: {"decay": 0.4, "leaves": False, "normalize": True},
    gk.SubsetTree: {"decay": 0.4, "leaves": False, "normalize": True},
    gk.PartialTree: {"decay": 0.4, "depth_decay": 0.4, "similarity": None, "normalize": True},
}


@pytest.mark.parametrize("kind", DEFAULTS)
def test_parameters_keep_their_names_and_defaults(kind):
    assert DEFAULTS[kind].items() <= {(f.name, f.default) for f in fields(kind) if f.default is not MISSING}


def named(name, **parameters):
    return {"name": name, "parameters": parameters}


SOFT = gk.Similarity("ab", [[1, 0.5], [0.5, 1]])
SOFT_DIGEST = "0ce61412c777bf4be50ddffd25b5569985d0f7a30ac7eacd2acd348bf5afde3d"
PLAIN = named("Subsequence")


@pytest.mark.parametrize(
    ("kernel", "description"),
    [
        (gk.Subsequence(3, decay=0.5).with_options(n_jobs=2), PLAIN),
        (gk.Subsequence((1, 5), match_decay=1), named("Subsequence", length=[1, 5], match_decay=1.0)),
        (
            gk.Substring({3: 2, 1: 0.5}, tokenizer=str.split),
            named("Substring", length={"1": 0.5, "3": 2.0}, tokenizer="function"),
        ),
        (gk.PartialTree(similarity=SOFT), named("PartialTree", similarity={"sha256": SOFT_DIGEST})),
        (gk.Mismatch(alphabet="ACGT"), named("Mismatch", alphabet="ACGT")),
        (gk.Subsequence() + gk.Subtree(), named("Sum", k1=PLAIN, k2=named("Subtree"))),
        (2 * gk.Subsequence(), named("Product", k1=PLAIN, k2=named("Constant", scale=2.0))),
        ((gk.Subsequence() ** 2).normalized(), named("Normalized", kernel=named("Power", kernel=PLAIN, exponent=2))),
        (gk.Subsequence().on("text"), named("On", kernel=PLAIN, key="text")),
        (gk.Subsequence().on(slice(2)), named("On", kernel=PLAIN, key="slice(None, 2, None)")),
    ],
)
def test_descriptions(kernel, description):
    assert describe(kernel) == description


def test_a_parameter_added_later_changes_no_description():
    class Subsequence(gk.Subsequence):
        added: int = 0

    assert describe(Subsequence(4)) == describe(gk.Subsequence(4)) != describe(Subsequence(4, added=1))


@pytest.mark.parametrize(
    ("kernel", "X", "start"),
    [
        (gk.Subsequence(), ["cat", "é😀", ["the", 7, b"a", ("a", 1)]], "5e29993e5389cc67"),
        (gk.Subsequence(), [b"ab", b""], "f6c4fbc5ca784cc9"),
        (gk.Substring(tokenizer="words"), ["the cat", "sat"], "413c66222541b522"),
        (gk.Mismatch(2, alphabet="ACGT", unknown="skip"), ["ACGT", "ANA"], "ea5bcd5f348b5cbf"),
        (gk.GappedKmer(3, informative=2, reverse_complement=True), ["ACGT", "GGA"], "f4721d8aa2a1c9bb"),
        (gk.Subsets(), ["b a b", "c"], "710ddf3093f9e6df"),
        (gk.Polynomial(), [[1, 0], [0.5, -2]], "50d39df4c9f97e4e"),
        (gk.SubsetTree(), ["(S (N cat) (V sat))", "(N dog)"], "9ee85a482510718e"),
        (gk.PartialTree(), ["(S (N cat) (V sat))", "(N dog)"], "9ee85a482510718e"),
        (gk.Subsequence().on(0) + 1.0, [["cat"], ["car"]], "1f47350154a57294"),
    ],
)
def test_fingerprints(kernel, X, start):
    rows, columns = kernel._sides(X, None)
    assert fingerprint(rows, columns)[:16] == start


def test_the_fingerprint_of_two_collections():
    assert fingerprint(*gk.Subsequence()._sides(["cat"], ["car"]))[:16] == "e8f22c489d7073b0"
