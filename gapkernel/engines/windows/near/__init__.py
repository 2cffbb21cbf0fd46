"""Sums over the few pairs of DNA windows that are close enough to count."""
