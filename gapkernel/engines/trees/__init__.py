"""The tree recurrences on the CPU.

`index` groups the columns' distinct subtrees, `steps` orders the rows' nodes, `walk` runs one against the other, and
`comparison` picks the `arithmetic`. `costs` says what that will take.
"""
