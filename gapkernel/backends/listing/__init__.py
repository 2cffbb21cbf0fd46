"""Listing the features that items have, as sparse rows over a vocabulary.

A `lister` says what is counted, the loops in `occurrences` spell each feature as a string of symbols, and a
`vocabulary` numbers the strings. `sparse_map` keeps the rows of a whole collection, for products and models.

`growth` finds features by sorting. That is quicker where it can drop those that no two items share, but takes up to
three times as long as this hashing to find them all.
"""
