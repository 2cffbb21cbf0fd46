"""Searches that never hold the matrix: each item's `nearest` neighbours, and all `matches` above a threshold.

The exact searches are sinks for the matrix's tiles. The approximate ones compare signatures, which are the signs of a
sketch, to find `candidates`, and then compute those exactly.
"""
