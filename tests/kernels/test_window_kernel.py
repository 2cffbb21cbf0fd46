from hypothesis import strategies as st

import gapkernel as gk
from tests import naive_substrings, strategies  # noqa: F401
from tests.contract import Contract


@st.composite
def kernels_with_alphabets(draw):
    alphabet, stranded = draw(
        st.sampled_from([("ACGT", False), ("CA", False), ("A", False), (None, True), ("UGCA", True)])
    )
    shared = {"alphabet": alphabet, "reverse_complement": stranded, "unknown": "skip", "normalize": draw(st.booleans())}
    if draw(st.booleans()):
        length = draw(st.integers(1, 3))
        return gk.Mismatch(length, mismatches=draw(st.integers(0, length)), **shared)
    length = draw(st.integers(1, 7))
    return gk.GappedKmer(length, informative=draw(st.integers(1, length)), **shared)


class TestPairs(Contract):
    kernels = kernels_with_alphabets()
    items = st.text("AC", max_size=12) | st.text("ACGT", min_size=4, max_size=12) | st.text("ACGTUN", max_size=12)
    options = {"engine": "dp"}  # noqa: RUF012


class TestPairsOfAnyTokens(Contract):
    kernels = st.builds(gk.GappedKmer, st.integers(2, 4), informative=st.integers(1, 2), normalize=st.booleans())
    items = strategies.sequences
    options = {"engine": "dp"}  # noqa: RUF012


class TestIndex(TestPairs):
    options = {"engine": "features"}  # noqa: RUF012


class TestIndexOfAnyTokens(TestPairsOfAnyTokens):
    options = {"engine": "features"}  # noqa: RUF012
