"""The tree recurrences on the CPU.

`recurrence` has the formulas, `dp` is the engine, and `walk` its inner loop. `fragments` lists the features, and
`best_fragments` ranks those that two trees share.
"""
