"""A learner's tiles come from the kernel's GPU."""

import numpy as np

import gapkernel as gk
from gapkernel.sklearn import KernelRidge
from tests.engines.cuda.cases import strings


def test_fits_on_one_matrix_launch_its_tiles_once(cupy):
    items, values, kernel = strings(np.arange(40) * 7 % 23), np.arange(40), gk.Subsequence(3)
    K = kernel.matrix(items, device="cuda")
    weights, launches = KernelRidge(kernel).fit(K, values).model_.weights, len(cupy.launches)
    KernelRidge(kernel, alpha=2).fit(K, values)
    assert len(cupy.launches) == launches > 0
    expected = KernelRidge(kernel.with_options(device="cpu")).fit(items, values).model_.weights
    np.testing.assert_allclose(weights, expected, atol=1e-9)
