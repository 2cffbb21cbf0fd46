"""The engines of the subsequence kernel on NVIDIA GPUs: `dp`, whose inner loop is `subsequence.cu`, and `features`."""
