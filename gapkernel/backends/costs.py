"""What each step of each engine costs. Engines estimate their time from this table and from sizes alone."""


class Costs:
    """Seconds on one thread of an AMD Zen 3. `python -m benchmarks.refit` measures them again."""

    # The subsequence recurrence.
    dp_cell_level = 95e-12  # a cell-level in float64
    dp_pair = 30e-9  # a pair

    # Other cells of the sweep, and its soft matches.
    alignment_cell = 0.28e-9  # a cell of a local alignment in float64
    alignment_pair = 60e-9  # a pair
    soft_table_entry = 4e-9  # an entry of a table of soft matches, beside the dot product of its vectors
    soft_profile_entry = 1.5e-9  # copying an entry to the profile of a pack
    soft_gather = 0.6e-9  # reading an entry from the table, where there is no profile
    soft_batch = 4e-4  # a batch with a table of its own

    # Dense features of subsequences.
    dense_product = 50e-12  # a term of a dot product in float64
    dense_addition = 0.2e-9  # an element of a run
    dense_level = 6e-9  # a level of a box, at one position
    dense_store = 2e-9  # a feature of an item, or a pair of a panel
    dense_panel = 45e-6  # a panel of a tile
    dense_pair = 13e-9  # a pair
    dense_start = 6e-4  # a call

    # The subsequence recurrence with bounded gaps.
    gaps_start = 1e-9  # a pair of positions
    gaps_cell = 5e-9  # a pair of gap counts, at one level after a start

    # Feature maps of sparse rows.
    listing_step = 2e-9  # a step of a pattern or of a walk, at one position
    listing_node = 35e-9  # counting a feature of an item, and finding it in the vocabulary
    map_entry = 2e-9  # a feature of an item, in one pass of a product

    # Shared features.
    shared_start = 6e-4  # a call
    shared_pattern = 4e-5  # a pattern of open positions
    shared_position = 25e-9  # a symbol
    shared_step = 11e-9  # sorting a place by its next symbol
    shared_entry = 30e-9  # storing an item's value for a feature, in its row and in its band's postings
    shared_lookup = 18e-9  # seeking such an entry in a band
    shared_sparse_term = 0.6e-9  # a term of a dot product, through postings
    shared_dense_term = 0.07e-9  # a term of a dot product, through a dense row
    shared_pair = 13e-9  # a pair

    # Suffix automata.
    automaton_build = 80e-9  # adding a symbol
    automaton_read = 20e-9  # reading a symbol
    automaton_tabled_read = 6e-9  # reading a symbol through the table of moves
    automaton_move = 0.5e-9  # filling a cell of the table of moves
    automaton_pair = 20e-9  # a pair

    # Pairs of windows.
    window_find = 4e-9  # reading a symbol's window
    window_tabulate = 25e-9  # entering a symbol in a row's table
    window_pair = 25e-9  # a pair of items
    window_step = 0.5e-9  # a step of a vector of diagonals
    window_many_symbols = 0.3e-9  # what a large alphabet adds to a step
    window_level = 0.21e-9  # what each counted distance adds to a step
    window_lookup = 0.45e-9  # a step of a vector whose weights are looked up
    window_arc = 0.95e-9  # what the vectors of an arc share in such a step

    # Close pairs of windows, by a covering. All but the last are for each of its keys.
    covering_key = 25e-6  # a block
    covering_bucket = 0.5e-9  # a bucket
    covering_entry = 12e-9  # sorting a column's window
    covering_bit = 0.035e-9  # one of its bits in the planes
    covering_lookup = 6e-9  # finding the bucket of a row's window
    covering_plane = 1.2e-9  # a position or a distance, for a vector of that bucket
    covering_hit = 1.9e-9  # a close pair

    # Close pairs within one DNA sequence.
    near_base = 5e-9  # loading a base
    near_screen = 0.05e-9  # screening a pair of windows
    near_pair = 8e-9  # a pair that passes
    near_sort = 80e-9  # indexing a base of a model's items
    near_bucket = 15e-9  # a bucket that a search of that index reads
    near_entry = 0.15e-9  # a window in that bucket
    near_hit = 4e-9  # one that is close
    near_slab_cell = 0.1e-9  # clearing a cell of a slab
    near_slab_window = 10e-9  # a window of the query, for each slab
    near_slab_step = 0.8e-9  # writing to a cell, or reading it
    near_value = 3e-9  # the value of `rbf` for a pair of items

    # The table of DNA windows.
    table_byte = 0.5e-9  # a byte of the table, in one convolution
    table_posting = 10e-9  # sorting a window into the postings
    table_window = 1.8e-9  # adding a window to the table and reading it back
    table_lookup = 7e-9  # scoring a window

    # The weighted degree kernel.
    aligned_cell = 0.055e-9  # a pair of positions, in a vector
    aligned_own_cell = 1e-9  # the same for one pair of items alone
    aligned_pair = 30e-9  # a pair of items
    aligned_sort = 16e-9  # sorting a path of a trie by one more symbol
    aligned_position = 2e-9  # a path or a node, in one product
    aligned_walk = 150e-9  # following a trie from one position

    # Trees.
    tree_cell = 2.5e-9  # a pair of nodes, or of their children
    tree_wide_cell = 2.5e-8  # the same in extended range
    tree_tally = 1e-9  # adding a subtree's value to a tree's
    tree_pair = 2e-8  # a pair
    tree_node = 3e-7  # indexing a node

    # Sets.
    set_term = 5e-7  # a term of the value of one overlap
    set_value = 1e-5  # the value of one overlap
    set_shared_token = 4e-11  # a token of a pair
    set_token = 4e-8  # a token of an item
    set_pair = 25e-9  # a pair

    # Polynomials.
    polynomial_dense_term = 6e-11  # a term of a dense dot product
    polynomial_sparse_term = 2e-10  # a term of a sparse dot product
    polynomial_squaring = 20e-9  # a squaring in extended range
    polynomial_entry = 5e-9  # an entry of the input
    polynomial_pair = 20e-9  # a pair

    # Sketches.
    sketch_entry = 0.25e-9  # an entry of a row, for one symbol and length
    sketch_substring = 4e-9  # a substring

    # Approximate search.
    signature_item = 1e-5  # rotating a sketch
    signature_pair = 2.5e-9  # comparing two signatures in a scan
    bucket_item = 3e-8  # putting an item in its bucket
    bucket_pair = 8e-9  # a pair that shares a bucket by chance; real items share twice as many as random ones

    # Every kernel.
    constant_pair = 1e-9  # an entry of a constant block
    combined_pair = 3e-9  # combining two blocks' entries
    norm_cell = 1e-9  # a rough cost of a self-value, for each pair of its symbols
    norm_item = 1e-7  # the same for each item
    stored_entry = 0.6e-9  # an entry of a stored matrix, in a product
    weight_byte = 0.5e-9  # a byte of the features' weights, in new memory
    distance_pair = 1.5e-8  # turning an entry into a value of rbf or tanimoto
    python_call = 2e-6  # a user's function, about which nothing is known
    listed_pair = 3e-7  # a listed pair, beside its kernel's own work
    estimating = 1e-3  # estimating the features engines and starting one
    tile = 1.5e-4  # a tile, however small
    call = 8e-4  # a call


COSTS = Costs()


class GpuCosts:
    """Estimates for NVIDIA GPUs, from instruction counts and specifications. None has been measured on a GPU."""

    # Choosing a device. These are fixed, since the choice must not depend on `n_jobs` or on what ran before.
    cpu_threads = 8  # the threads that a GPU is compared with
    start = 4.0  # seconds to import CuPy, open a context, and compile the self-test's kernel and the job's
    pair = 2e-9  # seconds of the host's threads together, to copy a pair's value into the result

    # The subsequence recurrence, in float32.
    dp_processor_rate = 6e10  # cell-levels a second on one multiprocessor
    dp_thread_rate = 2.5e8  # cell-levels a second on one thread

    # Dense features of subsequences.
    dense_product_rate = 1.5e11  # terms of a dot product a second on one multiprocessor
    dense_step_rate = 8e9  # positions a second that the threads of one multiprocessor pass
    dense_step = 3e-7  # seconds for a position on one thread
    dense_panel = 5e-4  # seconds for a panel of a tile


GPU_COSTS = GpuCosts()
