"""The subsequence kernel: its recurrence, explicit features, attribution and CUDA source."""
