// The subsequence recurrence, one thread for each pair. Its symbols are those of `Recurrence`.
//
// A block is one warp. Its lanes compare one query with a pack of targets of about one length. A pair's grid has a
// column for each symbol of the query and a row for each symbol of the target, and a sweep takes a strip of columns
// down all the rows:
//
//      strip    strip
//    ┌────────┬────────┐
//    │  ↓ P   │  ↓     │    P stays in registers.
//    │     Q →│        │    Q passes to the next strip through `carry`, where lanes lie side by side.
//    └────────┴────────┘
//
// Threads never talk to each other, so a C++ compiler can run this file one thread after another.
// `CudaVariant` defines REAL, LANES, LEVELS, STRIP, PERIOD, SCALED, WEIGHTED, ALL_LENGTHS and SOFT.

typedef REAL real;

constexpr int ABSENT = -1;  // pads a query. It equals no target's symbol, and its row of soft matches is 0

// Places in `constants`. SCALES has PERIOD numbers, and STARTS one a level.
enum { DECAY, FEEDBACK, RESCALE, SCALES, STARTS = SCALES + PERIOD };

struct Pair {
    const int* query;
    int width;
    const int* target;  // its symbols are LANES apart, and one more may be read
    int height;
    real* carry;  // by [row, level, lane], and one more row may be read
    const real* constants;
    int levels;
    const real* matches;  // by [query symbol − ABSENT, target symbol]
    int symbols;          // in a row of `matches`
};

#if SOFT
typedef unsigned Column;  // in bytes
typedef const char* Row;
__device__ inline Column column_of(const Pair& pair, int code) { return (code - ABSENT) * pair.symbols * sizeof(real); }
__device__ inline Row row_of(const Pair& pair, int code) { return Row(pair.matches + code); }
__device__ inline real match(Row row, Column column) { return __ldg((const real*)(row + column)); }
#else
// Symbols are compared as floats, which gives the 1 or 0 in one instruction. The offset makes each a normal number.
typedef float Column;
typedef float Row;
__device__ inline Column column_of(const Pair&, int code) { return __int_as_float(code + 0x01000000); }
__device__ inline Row row_of(const Pair& pair, int code) { return column_of(pair, code); }
__device__ inline real match(Row row, Column column) { return row == column ? 1 : 0; }
#endif

template <int WIDTH>
__device__ inline void load_strip(const Pair& pair, int first, Column (&columns)[WIDTH]) {
#pragma unroll
    for (int j = 0; j < WIDTH; j++)
        columns[j] = column_of(pair, first + j < pair.width ? pair.query[first + j] : ABSENT);
}

#if LEVELS

constexpr int STATES = LEVELS - 1 + ALL_LENGTHS;
constexpr int SUM_ROWS = 32;  // totals move to a double this often, so that long sums do not drift

// Add to `sum` the subsequences that end in the strip from column `first`, with every level in registers.
//
// When SCALED, column j holds its state times decay^−(j mod PERIOD), and Q needs no multiplication within a period.
template <int WIDTH = STRIP>
__device__ inline void sweep(const Pair& pair, int first, double& sum) {
    if constexpr (WIDTH > PERIOD) {
        if (pair.width - first <= WIDTH - PERIOD) return sweep<WIDTH - PERIOD>(pair, first, sum);
    }
    const real* constants = pair.constants;
    const real g = constants[DECAY], feedback = constants[FEEDBACK], rescale = constants[RESCALE];
    const bool resumes = first > 0, continues = first + WIDTH < pair.width;
    real P[STATES + 1][WIDTH] = {}, next_Q[STATES + 1] = {}, starts[LEVELS], scales[PERIOD];
    Column columns[WIDTH];
    load_strip(pair, first, columns);
#pragma unroll
    for (int i = 0; i < LEVELS; i++) starts[i] = constants[STARTS + i];
#pragma unroll
    for (int j = 0; j < PERIOD; j++) scales[j] = SCALED ? constants[SCALES + j] : 1;

    // Too few warps fit on a multiprocessor to hide the wait for memory, so each row loads what the next one needs.
    const int* target = pair.target;
    real* carry = pair.carry;
    int next_symbol = *target;
#pragma unroll
    for (int i = 0; i < STATES; i++)
        if (resumes) next_Q[i] = carry[i * LANES];

    for (int left = pair.height; left > 0; left -= SUM_ROWS) {
        real totals[PERIOD] = {};
#pragma unroll 1
        for (int rows = left < SUM_ROWS ? left : SUM_ROWS; rows > 0; rows--, carry += STATES * LANES) {
            const Row row = row_of(pair, next_symbol);
            next_symbol = *(target += LANES);
            real Q[STATES + 1];
#pragma unroll
            for (int i = 0; i < STATES; i++) {
                Q[i] = next_Q[i];
                if (resumes) next_Q[i] = carry[(STATES + i) * LANES];
            }
#if __CUDA_ARCH__ < 1000  // for sm_120 the loads come early unasked, and the barrier would spill registers
            // This keeps the loads at the start of the row, where the compiler would move them to its middle or end.
            // They need that long, since the carries of all blocks can be larger than the L2 cache.
            __syncwarp(__activemask());
#endif
#pragma unroll
            for (int j = 0; j < WIDTH; j++) {
                const real m = match(row, columns[j]), scale = scales[j % PERIOD];
                // Levels go downward, so that each reads the P below it before that changes.
#pragma unroll
                for (int i = LEVELS - 1; i >= 0; i--) {
                    real x = starts[0] * scale;  // the weight of what a match extends
                    if (ALL_LENGTHS) x = fma(feedback, P[0][j], x);
                    if (i > 0) x = WEIGHTED ? fma(starts[i], scale, P[i - 1][j]) : P[i - 1][j];
                    if (i == LEVELS - 1) totals[j % PERIOD] = fma(m, x, totals[j % PERIOD]);
                    if (i < STATES) {
                        P[i][j] = fma(g, P[i][j], Q[i]);
                        Q[i] = fma(m, x, SCALED ? Q[i] : g * Q[i]);
                        if (SCALED && j % PERIOD == PERIOD - 1) Q[i] *= rescale;
                    }
                }
            }
#pragma unroll
            for (int i = 0; i < STATES; i++)
                if (continues) carry[i * LANES] = Q[i];
        }
        real total = 0;
#pragma unroll
        for (int j = PERIOD - 1; j >= 0; j--) total = fma(SCALED ? g : real(1), total, totals[j]);
        sum += total;
    }
}

#else

// The same for more levels than registers hold. They hold a patch of PERIOD rows instead, which climbs through the
// levels. P passes to the patch below through `edge`, which lies before the rows of the carry.
__device__ inline void sweep(const Pair& pair, int first, double& sum) {
    const long long states = pair.levels - 1;
    const real g = pair.constants[DECAY];
    const bool resumes = first > 0, continues = first + STRIP < pair.width;
    Column columns[STRIP];
    load_strip(pair, first, columns);

    for (int top = 0; top < pair.height; top += PERIOD) {
        real m[PERIOD][STRIP], below[PERIOD][STRIP] = {};
#pragma unroll
        for (int a = 0; a < PERIOD; a++) {
            const bool inside = top + a < pair.height;
            const Row row = row_of(pair, pair.target[(inside ? top + a : top) * LANES]);
#pragma unroll
            for (int j = 0; j < STRIP; j++) m[a][j] = inside ? match(row, columns[j]) : 0;
        }
        real* edge = pair.carry;
        real* carry = edge + (STRIP + top) * states * LANES;
#pragma unroll 1
        for (int i = 0; i < states; i++, edge += STRIP * LANES, carry += PERIOD * LANES) {
            const real start = pair.constants[STARTS + i];
            real P[STRIP], Q[PERIOD];
#pragma unroll
            for (int j = 0; j < STRIP; j++) P[j] = top ? edge[j * LANES] : 0;
#pragma unroll
            for (int a = 0; a < PERIOD; a++) Q[a] = resumes ? carry[a * LANES] : 0;
#pragma unroll
            for (int a = 0; a < PERIOD; a++) {
#pragma unroll
                for (int j = 0; j < STRIP; j++) {
                    const real x = below[a][j] + start;
                    below[a][j] = P[j];
                    P[j] = fma(g, P[j], Q[a]);
                    Q[a] = fma(m[a][j], x, g * Q[a]);
                }
                if (continues) carry[a * LANES] = Q[a];
            }
#pragma unroll
            for (int j = 0; j < STRIP; j++) edge[j * LANES] = P[j];
        }
        const real start = pair.constants[STARTS + states];
        real total = 0;
#pragma unroll
        for (int a = 0; a < PERIOD; a++) {
#pragma unroll
            for (int j = 0; j < STRIP; j++) total = fma(m[a][j], below[a][j] + start, total);
        }
        sum += total;
    }
}

#endif

// Block b takes units b, b + gridDim.x, ..., each a query and a pack, over the columns `first` to `last`. A launch that
// stops before a query's end has one unit a block, and leaves its state in `carries` and `out` for the next.
//
// out[query, target] starts at 0 and becomes the pair's sum, which is inf or NaN if it overflowed on the way.
extern "C" __global__ void __launch_bounds__(LANES) subsequence(
    const int* __restrict__ units, int unit_count, int first, int last,
    const int* __restrict__ queries, const long long* __restrict__ query_starts,
    const int* __restrict__ packs, const long long* __restrict__ pack_starts,
    const int* __restrict__ heights, int target_count,
    const real* __restrict__ constants, int levels, const real* __restrict__ matches, int symbols,
    real* __restrict__ carries, long long carry_size, double* __restrict__ out
) {
    for (int unit = blockIdx.x; unit < unit_count; unit += gridDim.x) {
        int query = units[2 * unit], pack = units[2 * unit + 1], target = pack * LANES + threadIdx.x;
        const int width = int(query_starts[query + 1] - query_starts[query]);
        if (target >= target_count || first >= width) continue;

        const Pair pair = {
            queries + query_starts[query], width,
            packs + pack_starts[pack] + threadIdx.x, heights[target],
            carries + blockIdx.x * carry_size + threadIdx.x,
            constants, levels, matches, symbols,
        };
        double sum = out[query * target_count + target];
        for (int column = first; column < last && column < width; column += STRIP) sweep(pair, column, sum);

        // Read again, so that the sweep has their registers.
        const volatile int* again = units + 2 * unit;
        query = again[0], target = again[1] * LANES + threadIdx.x;
        out[query * target_count + target] = sum;
    }
}
