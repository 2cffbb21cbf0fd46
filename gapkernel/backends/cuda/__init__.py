"""Finding NVIDIA GPUs and running tiles on them, through CuPy."""
