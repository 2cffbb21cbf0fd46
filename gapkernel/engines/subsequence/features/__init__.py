"""The subsequence kernel's listed features."""
