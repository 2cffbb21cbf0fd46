"""The tree kernels' features themselves: `listing` gives them all, and `search` the best that two trees share."""
