"""Fast, exact Gram matrices of string, set and tree kernels."""

from gapkernel.core.options import options
from gapkernel.encoding.similarity import Similarity
from gapkernel.engines.subsequence.cuda.choices import devices
from gapkernel.formats import read
from gapkernel.kernels.base import Kernel
from gapkernel.kernels.gapped_kmer import GappedKmer
from gapkernel.kernels.mismatch import Mismatch
from gapkernel.kernels.partial_tree import PartialTree
from gapkernel.kernels.polynomial import Polynomial
from gapkernel.kernels.subsequence import Subsequence
from gapkernel.kernels.subset_tree import SubsetTree
from gapkernel.kernels.subsets import Subsets
from gapkernel.kernels.substring import Substring
from gapkernel.kernels.subtree import Subtree

__version__ = "0.1.0"

__all__ = [
    "GappedKmer",
    "Kernel",
    "Mismatch",
    "PartialTree",
    "Polynomial",
    "Similarity",
    "Subsequence",
    "SubsetTree",
    "Subsets",
    "Substring",
    "Subtree",
    "devices",
    "options",
    "read",
]
