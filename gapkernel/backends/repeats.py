"""What becomes of a feature that two items have a and b times. Compiled loops take one of these numbers."""

SUMMED = 0  # it adds a · b
ONCE = 1  # it adds 1
SMALLER = 2  # it adds min(a, b)
