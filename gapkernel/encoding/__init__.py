"""Items to integer arrays."""
