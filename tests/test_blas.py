import numpy as np
from threadpoolctl import threadpool_limits

from gapkernel.blas import _libraries, one_blas_thread
from tests.tiles.examples import exit_code, fork


def counts():
    return {library["num_threads"] for library in _libraries().info()}


def test_the_limit_lasts_until_the_last_one_leaves_and_is_not_inherited():
    with threadpool_limits(2, "blas"):
        before = counts()
        with one_blas_thread:
            with one_blas_thread:
                pass
            assert counts() == {1 for _ in before}
            assert exit_code(fork(lambda: np.testing.assert_(counts() == before))) == 0
        assert counts() == before
