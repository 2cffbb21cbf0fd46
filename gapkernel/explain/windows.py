"""Explaining `Mismatch` and `GappedKmer`."""
