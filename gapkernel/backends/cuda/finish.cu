// Turns a tile's sums into the values that the user gets, and puts each where it belongs. A thread has one entry.
// The macro REAL is the result's type.

__device__ inline bool fits(double value, float*) { return fabs(value) <= 0x1.fffffep127; }
__device__ inline bool fits(double value, double*) { return fabs(value) <= 0x1.fffffffffffffp1023; }

__device__ inline void store(double value, double* place) { *place = value; }

// CuPy compiles with -ftz=true. A denormal is therefore built from its bits, so that it equals the host's cast.
__device__ inline void store(double value, float* place) {
    const bool denormal = value != 0 && fabs(value) < 0x1p-126;
    const int sign = value < 0 ? -0x7fffffff - 1 : 0;
    *place = denormal ? __int_as_float(sign | int(rint(fabs(value) * 0x1p149))) : __double2float_rn(value);
}

extern "C" __global__ void finish(
    const double* __restrict__ sums, int height, int width,
    int transposed,  // whether `sums` is by [column, row]
    int triangle,    // whether only the sums on and below the diagonal were computed
    const double* __restrict__ row_scales, const double* __restrict__ column_scales,  // a mantissa and an exponent each
    double exponent,
    const double* __restrict__ diagonal, int has_diagonal, double ceiling,
    // Entry (i, j) is written `copies` times, copy c to out[row_offsets[c, i] + column_offsets[c, j]].
    const long long* __restrict__ row_offsets, const long long* __restrict__ column_offsets, int copies,
    REAL* __restrict__ out,
    int* __restrict__ overflowed  // set to 1 if any value is NaN or too large for REAL
) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / width, column = thread % width;
    if (row >= height) return;

    const int i = triangle && column > row ? column : row, j = triangle && column > row ? row : column;
    const double *left = row_scales + 2 * i, *right = column_scales + 2 * j;
    const int shift = int(fmin(fmax(left[1] + right[1] + exponent, -4096.0), 4096.0));
    double value = ldexp(sums[transposed ? j * height + i : i * width + j] * (left[0] * right[0]), shift);
    if (has_diagonal && i == j) value = diagonal[i];
    if (!fits(value, out)) *overflowed = 1;
    value = value > ceiling ? ceiling : value < -ceiling ? -ceiling : value;
    for (int c = 0; c < copies; c++)
        store(value, out + (row_offsets[c * height + row] + column_offsets[c * width + column]));
}
