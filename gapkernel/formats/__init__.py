"""Files of items, and files of results: a module for each format."""

from gapkernel.formats.reading import read
from gapkernel.formats.records import ReadError, Records

__all__ = ["ReadError", "Records", "read"]
