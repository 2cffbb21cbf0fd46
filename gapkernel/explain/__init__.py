"""Why two items are alike: their shared features, a weight for each token, and pictures of both."""

from gapkernel.explain.explanation import Explanation
from gapkernel.explain.operations import attribute, explain
from gapkernel.explain.plots import heat_map

__all__ = ["Explanation", "attribute", "explain", "heat_map"]
