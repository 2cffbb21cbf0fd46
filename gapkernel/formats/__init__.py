"""Files of items, and files of results: a module for each format."""

from gapkernel.formats.reading import read, read_batches
from gapkernel.formats.records import ReadError, Records
from gapkernel.formats.shapes import dependency_tree

__all__ = ["ReadError", "Records", "dependency_tree", "read", "read_batches"]
