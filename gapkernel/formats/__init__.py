"""Files of items: a module for each format."""

from gapkernel.formats.dependencies import dependency_tree
from gapkernel.formats.reading import read, read_batches
from gapkernel.formats.records import ReadError, Records

__all__ = ["ReadError", "Records", "dependency_tree", "read", "read_batches"]
