"""How a subsequence kernel's value divides among positions and features.

`positions` attributes the value to positions, by running the loop in `rows` forward and backward. `search` finds the
subsequences that contribute most, with the compiled steps in `prefixes`.
"""
