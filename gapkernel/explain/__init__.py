"""Why two items are alike: their shared features, a weight for each token, and pictures of both."""

from gapkernel.explain.explanation import Explanation
from gapkernel.explain.heat_maps import heat_map

__all__ = ["Explanation", "heat_map"]
