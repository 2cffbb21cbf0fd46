"""What the steps of the DNA engines cost."""

from gapkernel.backends.costs import Costs


class WindowCosts(Costs):
    window_step = 0.5e-9
    window_lookup = 0.15e-9
    window_level = 0.2e-9
    near_screen = 0.05e-9  # screening a pair of windows
    near_pair = 8e-9  # a pair that passes
    near_base = 5e-9  # loading a base
    table_byte = 0.5e-9  # a byte of the table, in one convolution
    table_posting = 8e-9  # sorting a window into the postings
    table_window = 1.3e-9  # adding a window to the table and reading it back
    table_lookup = 5e-9  # scoring a window
    aligned_cell = 0.05e-9  # a pair of positions, in a vector
    aligned_own_cell = 1e-9  # the same for an item with itself
    aligned_sort = 5e-9  # sorting a position by one more symbol
    aligned_position = 4e-9  # a position, in one product


COSTS = WindowCosts()
