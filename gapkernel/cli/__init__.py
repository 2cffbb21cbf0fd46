"""The `gapkernel` command."""

from gapkernel.cli.commands import main

__all__ = ["main"]
