"""Listing the features that items have, as sparse rows over a vocabulary.

A `lister` spells each feature as a string of symbols, and a `vocabulary` gives each string a number. There are two
listers: `patterns` reads the symbols at fixed offsets from each position, with the loop in `occurrences`, and
`subsequences` spells every subsequence. `sparse_map` keeps the rows of a whole collection, for products and models.
"""
