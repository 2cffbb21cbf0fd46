"""Hypothesis strategies that several contracts share."""

from hypothesis import strategies as st

import gapkernel as gk

# Few distinct lengths, since an engine may be compiled for each.
lengths = st.sampled_from([1, 2, 3, 5, (1, 3), (2, 3), {1: 0.25, 3: 4.0}, {2: 0.0, 3: 1.5, 4: 0.0}, "all"])
decays = st.sampled_from([1.0, 0.9, 0.5, 0.3, 0.05])
sequences = st.one_of(
    st.text("ab", max_size=8),
    st.text("abc \0é😀", max_size=8),
    st.lists(st.sampled_from(["a", "b", "the", 7, b"a", ("a", 1)]), max_size=7),
)
subsequence_kernels = st.one_of(
    st.builds(
        gk.Subsequence, lengths, decay=decays, tokenizer=st.sampled_from([None, None, "words"]), normalize=st.booleans()
    ),
    st.builds(gk.Subsequence, lengths, decay=decays, match_decay=decays, normalize=st.booleans())
    | st.builds(
        gk.Subsequence, st.sampled_from([3, "all"]), decay=st.just(0.0), match_decay=decays, normalize=st.booleans()
    ),
)
