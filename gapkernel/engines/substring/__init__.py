"""Kernels that count shared substrings: pair by pair in `matching`, or through an index of them all."""
