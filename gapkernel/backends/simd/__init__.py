"""Explicit use of the CPU's vector instructions."""
