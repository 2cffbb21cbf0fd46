"""The subsequence kernel: its recurrence, explicit features, sketch, attribution and CUDA source."""
