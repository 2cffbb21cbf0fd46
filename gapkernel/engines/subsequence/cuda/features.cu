// The features in a box, for some items. A box allows a range of ranks at each of LEVELS places.
//
// A thread has one item and one prefix u of LEVELS − 1 symbols. level[i] is the weight of the occurrences so far of
// the first i symbols of u, decayed to the present position, and a symbol c adds the top level to the feature u c.
// Neighbouring threads have one item and neighbouring prefixes, so they read one symbol and write side by side.

extern "C" __global__ void features(
    const int* __restrict__ codes, const long long* __restrict__ starts, const int* __restrict__ ranks,
    const long long* __restrict__ items, int item_count,
    const int* __restrict__ box,  // by place: the first rank, and how many
    int prefixes, double decay, const double* __restrict__ factors,
    double* __restrict__ out, int width, int column  // the box starts at this column of `out`, which holds zeros
) {
    const int thread = blockIdx.x * blockDim.x + threadIdx.x, row = thread / prefixes, prefix = thread % prefixes;
    if (row >= item_count) return;

    int symbols[LEVELS], rest = prefix;
#pragma unroll
    for (int i = 0; i < LEVELS - 1; i++) {
        symbols[i] = box[2 * i] + rest % box[2 * i + 1];
        rest /= box[2 * i + 1];
    }
    const int first = box[2 * LEVELS - 2], count = box[2 * LEVELS - 1];
    double level[LEVELS] = {factors[row]};
    double* totals = out + row * width + column + prefix;

    for (long long position = starts[items[row]], end = starts[items[row] + 1]; position < end; position++) {
        const int rank = ranks[codes[position]];
        if (first <= rank && rank < first + count) totals[(rank - first) * prefixes] += level[LEVELS - 1];
#pragma unroll
        for (int i = LEVELS - 1; i > 0; i--) level[i] = fma(decay, level[i], rank == symbols[i - 1] ? level[i - 1] : 0);
    }
}
