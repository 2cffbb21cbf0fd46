"""Numbers that may fit no float, for NumPy and for compiled code."""
