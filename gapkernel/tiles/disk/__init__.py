"""These names have moved."""
