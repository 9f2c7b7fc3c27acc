/* The multipliers' peak: independent chains of multiply-adds that touch no memory. */
#include "arch/vector.h"
#include "kernel.h"

/* Latency times units, within the registers that there are. */
#if defined(MB_ISA_AVX512) || defined(MB_ISA_NEON)
enum { CHAINS = 24 };
#else
enum { CHAINS = 14 };
#endif

/* Does n[0] floating-point operations, rounded down to whole iterations, and returns how many. */
#define PEAK_KERNEL(name, element)                                                          \
    MB_ISA_KERNEL(multiply_peak_##name) {                                                   \
        typedef element lanes __attribute__((vector_size(VEC_BYTES)));                      \
        const int64_t per_iteration = 2 * CHAINS * VEC_BYTES / (int64_t)sizeof(element);    \
        const int64_t iterations = args->n[0] / per_iteration;                              \
        const lanes half = (lanes)vec_opaque((vec)((lanes){0} + (element)0.5));             \
        lanes chains[CHAINS];                                                               \
        _Pragma("GCC unroll 24") for (int c = 0; c < CHAINS; c++) chains[c] = half;         \
        for (int64_t left = iterations; left; left--) {                                     \
            _Pragma("GCC unroll 24") for (int c = 0; c < CHAINS; c++)                       \
                chains[c] = (lanes)vec_opaque((vec)(chains[c] * half + half));              \
        }                                                                                   \
        return (uint64_t)(iterations * per_iteration);                                      \
    }

PEAK_KERNEL(float32, float)
PEAK_KERNEL(float64, double)
