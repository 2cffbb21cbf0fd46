"""scikit-learn estimators that take raw strings, token lists and trees."""

from gapkernel.extras import require

require("sklearn", "sklearn")

from gapkernel.sklearn.gaussian_process import GPKernel  # noqa: E402
from gapkernel.sklearn.transformers import GramTransformer, Nystroem, Sketch  # noqa: E402

__all__ = ["GPKernel", "GramTransformer", "Nystroem", "Sketch"]
