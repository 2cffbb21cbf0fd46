from hypothesis import strategies as st

import gapkernel as gk
from tests import naive_substrings, strategies  # noqa: F401
from tests.contract import Contract


class TestAutomaton(Contract):
    kernels = st.builds(
        gk.Substring,
        strategies.lengths,
        decay=strategies.decays,
        binary=st.booleans(),
        tokenizer=st.sampled_from([None, None, "words"]),
        normalize=st.booleans(),
    )
    items = strategies.sequences | st.text("ab", min_size=5, max_size=20)
    options = {"engine": "dp"}  # noqa: RUF012


class TestIndex(TestAutomaton):
    options = {"engine": "features"}  # noqa: RUF012
