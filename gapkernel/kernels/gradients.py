"""The parameters of a kernel that have a derivative."""

from gapkernel.kernels.base import Kernel


def continuous(kernel: Kernel) -> list[str]:
    return kernel._continuous()
