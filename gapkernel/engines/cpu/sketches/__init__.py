"""Sketches: random projections of a sequence kernel's features, made without listing them.

Users store sketches, so the hashes here, and the way in which each is used, can never change.
"""
