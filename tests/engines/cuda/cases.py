"""Input that reaches every form of the kernel, and the comparison with the CPU."""

import numpy as np
from hypothesis import strategies as st

import gapkernel as gk
from tests import strategies
from tests.contract import TOLERANCE
from tests.seams import only_tile, raw_engine

MATRIX = gk.Similarity("abc", [[1, 0.5, -0.25], [0.5, 2, 0], [-0.25, 0, 0.5]])
VECTORS = gk.Similarity.from_vectors({"a": [1, 0, 1], "b": [1, 2, 0], "c": [0, -1, 3], "z": [1, 1, 1]})

FORMS = {
    "one length": gk.Subsequence(5),
    "no state": gk.Subsequence(1),
    "range": gk.Subsequence((2, 5), decay=0.9),
    "all": gk.Subsequence("all", decay=0.3),
    "unscaled": gk.Subsequence(3, decay=0.0, match_decay=0.5),
    "levels in memory": gk.Subsequence({2: 1e-6, 25: 1.0, 26: 0.5}, decay=0.6, match_decay=0.9),
    "soft": gk.Subsequence(3, similarity=MATRIX),
    "vectors": gk.Subsequence(3, similarity=VECTORS),
}

# For the contract. Each length is compiled for each dtype, so there are few; `FORMS` has the other forms.
KERNELS = st.builds(
    gk.Subsequence,
    st.sampled_from([3, {2: 0.0, 3: 1.5, 4: 0.0}, (2, 5), "all"]),
    decay=strategies.decays,
    match_decay=st.none() | strategies.decays,
    tokenizer=st.sampled_from([None, None, "words"]),
    normalize=st.booleans(),
)


def strings(sizes, alphabet="abcd", seed=0):
    rng = np.random.default_rng(seed)
    return ["".join(rng.choice(list(alphabet), size)) for size in sizes]


def engine_and_tile(kernel, items, engine="dp"):
    engine = raw_engine(kernel, items, device="cuda", engine=engine)
    return engine, only_tile(engine)


def assert_same_as_cpu(kernel, X, Y=None, *, dtype="float64", engine="dp", **options):
    found = kernel.gram(X, Y, **{"dtype": dtype, "engine": engine, "device": "cuda"} | options)
    on_cpu = kernel.with_options(device="cpu", engine="dp")
    left, right = (np.sqrt(on_cpu.diag(side)) for side in (X, X if Y is None else Y))
    assert found.dtype == dtype and found.flags.c_contiguous
    assert (np.abs(found - on_cpu.gram(X, Y)) <= TOLERANCE[dtype] * np.outer(left, right) + np.finfo(dtype).tiny).all()
    return found
