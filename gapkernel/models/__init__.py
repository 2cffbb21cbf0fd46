"""Trained models: scoring with them, saving them, and the solvers that find their weights."""
