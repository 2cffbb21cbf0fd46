"""The tree recurrences on the CPU.

`forest` holds the trees. `walk` has the formulas and their inner loop, and `dp` is the engine. `fragments` lists the
features, and `best_fragments` ranks those that two trees share.
"""
