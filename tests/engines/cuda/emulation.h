// Enough of CUDA for a C++ compiler to run kernels whose threads never talk to each other.
// It includes no header, so each variant compiles in a fraction of a second.

#define __global__
#define __device__
#define __launch_bounds__(threads)

struct Index { unsigned x, y; };
static thread_local Index threadIdx, blockIdx, blockDim, gridDim;

// CuPy compiles with -ftz=true, which flushes float32's denormals and keeps float64's.
#define FLUSHED(x) (x < 0x1p-126f && x > -0x1p-126f ? 0 : x)
inline float fma(float a, float b, float c) {
    const float result = __builtin_fmaf(FLUSHED(a), FLUSHED(b), FLUSHED(c));
    return FLUSHED(result);
}
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
inline float __double2float_rn(double x) { return FLUSHED(float(x)); }
inline double fabs(double x) { return __builtin_fabs(x); }
inline double rint(double x) { return __builtin_rint(x); }
inline double fmin(double a, double b) { return __builtin_fmin(a, b); }
inline double fmax(double a, double b) { return __builtin_fmax(a, b); }
inline double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
template <class T> T __ldg(const T* pointer) { return *pointer; }
inline unsigned __activemask() { return 0; }
inline void __syncwarp(unsigned) {}

// The NumPy name of each parameter's type, with a star for an array.
template <class T> constexpr const char* name_of = nullptr;
#define NAME(type, name) \
    template <> constexpr const char* name_of<type> = name; \
    template <> constexpr const char* name_of<type*> = name "*"; \
    template <> constexpr const char* name_of<const type*> = name "*";
NAME(int, "int32") NAME(long long, "int64") NAME(float, "float32") NAME(double, "float64")

template <class... Parameters> const char* parameter_of(void (*)(Parameters...), unsigned place) {
    const char* names[] = {name_of<Parameters>...};
    return place < sizeof...(Parameters) ? names[place] : nullptr;
}

// As cuLaunchKernel does, take the address of each argument.
template <class... Parameters> void run_thread(void (*kernel)(Parameters...), void** arguments) {
    struct Call { Call(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); } };
    Call{kernel, *static_cast<Parameters*>(*arguments++)...};  // braces evaluate in order
}

// `launch` runs the grid's threads `first` to `last`, one after another.
#define EXPORT(kernel) \
    extern "C" const char* parameter(unsigned place) { return parameter_of(kernel, place); } \
    extern "C" void launch(unsigned blocks, unsigned rows, unsigned threads, int first, int last, void** arguments) { \
        gridDim = {blocks, rows}, blockDim = {threads, 1}; \
        for (unsigned k = first; k < last; k++) { \
            threadIdx = {k % threads, 0}, blockIdx = {k / threads % blocks, k / threads / blocks}; \
            run_thread(kernel, arguments); \
        } \
    }
