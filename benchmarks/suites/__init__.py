"""A module per suite."""
