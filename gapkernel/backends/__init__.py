"""The machinery that several kernel families share."""
