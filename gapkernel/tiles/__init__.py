"""Which blocks are computed, where they run, and what becomes of them."""
