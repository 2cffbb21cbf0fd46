"""The polynomial kernel and its monomials."""
