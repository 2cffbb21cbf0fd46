"""Fast, exact Gram matrices of string, set and tree kernels."""

from typing import TYPE_CHECKING, Any

from gapkernel.core.errors import UnsupportedError
from gapkernel.core.options import options
from gapkernel.encoding.similarity import Similarity
from gapkernel.engines.subsequence.choices import devices
from gapkernel.explain import Explanation
from gapkernel.formats import read
from gapkernel.kernels import distances as _distances  # noqa: F401  (it enters the algebra's operations)
from gapkernel.kernels.base import Kernel, Prepared
from gapkernel.kernels.custom import Features, Pairwise
from gapkernel.kernels.gapped_kmer import GappedKmer
from gapkernel.kernels.local_alignment import LocalAlignment
from gapkernel.kernels.lsgkm import LSGKM
from gapkernel.kernels.mismatch import Mismatch
from gapkernel.kernels.partial_tree import PartialTree
from gapkernel.kernels.polynomial import Polynomial
from gapkernel.kernels.subsequence import Subsequence
from gapkernel.kernels.subset_tree import SubsetTree
from gapkernel.kernels.subsets import Subsets
from gapkernel.kernels.substring import Substring
from gapkernel.kernels.subtree import Subtree
from gapkernel.kernels.weighted_degree import WeightedDegree
from gapkernel.matrix.plan import Plan
from gapkernel.models.model import Model, load

if TYPE_CHECKING:
    from gapkernel.matrix.operator import KernelMatrix

__version__ = "0.1.0"

__all__ = [
    "LSGKM",
    "Explanation",
    "Features",
    "GappedKmer",
    "Kernel",
    "KernelMatrix",
    "LocalAlignment",
    "Mismatch",
    "Model",
    "Pairwise",
    "PartialTree",
    "Plan",
    "Polynomial",
    "Prepared",
    "Similarity",
    "Subsequence",
    "SubsetTree",
    "Subsets",
    "Substring",
    "Subtree",
    "UnsupportedError",
    "WeightedDegree",
    "devices",
    "load",
    "options",
    "read",
]


def __getattr__(name: str) -> Any:
    """`KernelMatrix` derives from a class of SciPy's that is slow to import, so it is loaded on first use."""
    if name != "KernelMatrix":
        raise AttributeError(f"module 'gapkernel' has no attribute {name!r}")
    from gapkernel.matrix.operator import KernelMatrix

    return KernelMatrix
