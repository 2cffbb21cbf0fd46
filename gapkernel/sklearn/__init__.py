"""scikit-learn estimators that take raw strings, token lists and trees."""

from gapkernel.extras import require

require("sklearn", "sklearn")

from gapkernel.sklearn.gaussian_process import GPKernel  # noqa: E402
from gapkernel.sklearn.learners import KernelRidge, KernelRidgeClassifier, KernelSVC, KernelSVR  # noqa: E402
from gapkernel.sklearn.transformers import GramTransformer, Nystroem, Sketch  # noqa: E402
from gapkernel.sklearn.vectorizer import Vectorizer  # noqa: E402

__all__ = [
    "GPKernel",
    "GramTransformer",
    "KernelRidge",
    "KernelRidgeClassifier",
    "KernelSVC",
    "KernelSVR",
    "Nystroem",
    "Sketch",
    "Vectorizer",
]
