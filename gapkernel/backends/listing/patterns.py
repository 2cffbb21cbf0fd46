"""The lister of windows with open positions."""

from gapkernel.backends.listing.lister import WindowLister

__all__ = ["WindowLister"]
