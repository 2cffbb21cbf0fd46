"""The local alignment kernel, as a cell of the vector sweep in `backends/simd`."""
