/* One vector type and its memory operations, for the instruction set being compiled.
 * Arithmetic uses the compiler's vector operators. */
#ifndef MB_VECTOR_H
#define MB_VECTOR_H

#include "arch.h"

#if defined(MB_ISA_NEON)
#include <arm_neon.h>
#define VEC_BYTES 16
#define VEC_REGISTER "w"
typedef float64x2_t vec;
MB_INLINE vec vec_load(const void *from) { return vld1q_f64((const double *)from); }
MB_INLINE void vec_store(void *to, vec value) { vst1q_f64((double *)to, value); }
MB_INLINE void vec_stream(void *to, vec value) {
    __asm__ volatile("stnp %d1, %d2, [%0]" : : "r"(to), "w"(vget_low_f64(value)), "w"(vget_high_f64(value)) : "memory");
}
MB_INLINE vec vec_splat(double value) { return vdupq_n_f64(value); }
#else
#include <immintrin.h>
#if defined(MB_ISA_AVX512)
#define VEC_BYTES 64
#define VEC_INTRINSIC(name) _mm512_##name##_pd
typedef __m512d vec;
#elif defined(MB_ISA_AVX2)
#define VEC_BYTES 32
#define VEC_INTRINSIC(name) _mm256_##name##_pd
typedef __m256d vec;
#else
#define VEC_BYTES 16
#define VEC_INTRINSIC(name) _mm_##name##_pd
typedef __m128d vec;
#endif
#define VEC_REGISTER "v"
MB_INLINE vec vec_load(const void *from) { return VEC_INTRINSIC(loadu)((const double *)from); }
MB_INLINE void vec_store(void *to, vec value) { VEC_INTRINSIC(storeu)((double *)to, value); }
/* Non-temporal; `to` must be aligned to VEC_BYTES. */
MB_INLINE void vec_stream(void *to, vec value) { VEC_INTRINSIC(stream)((double *)to, value); }
MB_INLINE vec vec_splat(double value) { return VEC_INTRINSIC(set1)(value); }
#endif

typedef uint64_t vec_words __attribute__((vector_size(VEC_BYTES)));

/* Hides a value from the optimiser, which then can neither drop nor narrow what produced it. */
MB_INLINE vec vec_opaque(vec value) {
    __asm__ volatile("" : "+" VEC_REGISTER(value));
    return value;
}

#endif
