"""These names have moved."""

from gapkernel.tiles.store import store_matrix as store_matrix
