"""A file or a folder for each family of kernels, with the code that turns encoded items into its values."""
