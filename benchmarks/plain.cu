// The baseline for the GPU: the recurrence as it is written, one thread for each pair, with P in global memory.
// All strings have one size, and `codes` is by [position, string]. REAL and LEVELS are macros.

extern "C" __global__ void plain(const int* codes, int count, int size, REAL g, REAL* states, REAL* out) {
    const long long s = blockIdx.y, t = blockIdx.x * blockDim.x + threadIdx.x, pairs = 1LL * count * count;
    if (t > s) return;
    REAL* P = states + s * count + t;  // by [column, level, pair]
    for (int k = 0; k < size * (LEVELS - 1); k++) P[k * pairs] = 0;
    REAL total = 0;
    for (int a = 0; a < size; a++) {
        REAL Q[LEVELS] = {};
        for (int b = 0; b < size; b++) {
            const REAL m = codes[a * count + s] == codes[b * count + t];
            REAL below = 1;
            for (int i = 0; i < LEVELS - 1; i++) {
                REAL& state = P[(b * (LEVELS - 1) + i) * pairs];
                const REAL before = state;
                state = g * before + Q[i];
                Q[i] = g * Q[i] + m * below;
                below = before;
            }
            total += m * below;
        }
    }
    out[s * count + t] = total;
}
