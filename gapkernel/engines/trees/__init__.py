"""The tree recurrences on the CPU.

`index` groups the columns' distinct subtrees, `steps` orders the rows' nodes, and `walk` runs one against the other.
`comparison` picks floats or extended-range numbers for that, and `estimates` says what it will take. `fragments` lists
and ranks the features, and `subtree_map` is the feature map of `Subtree`.
"""
