/* A vector of words, and the arithmetic on it, for the instruction set and element type being compiled.
 *
 * Where the CPU cannot multiply a word's elements as they are, `unpack` splits it into PARTS that it can.
 * Either way a word's share of a sum is: for each part, multiply_add(sum, unpack(a), unpack(b)).
 *
 * The multiplies are inline assembly: from intrinsics, GCC moves the sums between registers inside the loop. */
#ifndef MB_GEMM_LANES_H
#define MB_GEMM_LANES_H

#include <string.h>

#include "kernel.h"
#include "product.h"

/* Given a count, clang unrolls before inlining makes the bounds constant, and the sums stay in memory. */
#if defined(__clang__)
#pragma clang diagnostic ignored "-Wpass-failed" /* as in a sanitized build */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define ROLLED _Pragma("GCC unroll 1")

#if defined(GEMM_BF16_WIDE) /* the same elements, in another tile */
#define GEMM_BF16 1
#endif

#if defined(__AVX512BW__) && !defined(MB_ISA_REFERENCE)
#define LANES_X86 1
#define LANES 16
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(MB_ISA_AVX2)
#define LANES_X86 1
#define LANES 8
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#if defined(MB_ISA_NEON) || defined(MB_ISA_NEON_BF16)
#include <arm_neon.h>
#define LANES_NEON 1
#endif
#define LANES 4
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif

#if defined(GEMM_FP32)
typedef uint32_t element;
#elif defined(GEMM_INT8)
typedef uint8_t element;
#else
typedef uint16_t element;
#endif
#define ELEMENT_BYTES ((int64_t)sizeof(element))
#define PER_WORD (WORD_BYTES / ELEMENT_BYTES)

#if defined(GEMM_INT8)
typedef uint32_t sum; /* unsigned, so that a sum may wrap */
#else
typedef float sum __attribute__((aligned(2))); /* A, where it is read in place, is aligned only to its elements */
#endif

#define VECTOR_BYTES (LANES * WORD_BYTES)
typedef uint32_t words __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t signed_words __attribute__((vector_size(VECTOR_BYTES)));
typedef sum sums __attribute__((vector_size(VECTOR_BYTES)));

MB_INLINE words load_words(const void *from) {
    words value;
    memcpy(&value, from, sizeof value);
    return value;
}

MB_INLINE void store_words(void *to, words value) { memcpy(to, &value, sizeof value); }

/* Subtracting zero, unlike adding it, changes no bit pattern and so compiles to nothing. */
MB_INLINE sums splat(sum value) { return value - (sums){0}; }

#if defined(__clang__)
#define SHUFFLE(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define SHUFFLE(a, b, lanes) __builtin_shuffle(a, b, (words){lanes})
#endif

static __attribute__((noinline, unused)) void transpose(words square[LANES]) {
    UNROLLED for (int round = 0; round < __builtin_ctz(LANES); round++) {
        words zipped[LANES];
        UNROLLED for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = SHUFFLE(square[i], square[i + LANES / 2], LOW_HALVES);
            zipped[2 * i + 1] = SHUFFLE(square[i], square[i + LANES / 2], HIGH_HALVES);
        }
        UNROLLED for (int i = 0; i < LANES; i++) square[i] = zipped[i];
    }
}

/* Clears the other half of each word. AVX2 reads the mask anew each time: kept in one of its sixteen registers,
 * it would push a sum out to memory. */
MB_INLINE words keep_half(words value, int high) {
#if LANES == 8
#define EIGHT(word) {word, word, word, word, word, word, word, word}
    static const words masks[] = {EIGHT(0xffff), EIGHT(0xffff0000)};
    __asm__("vpand %1, %0, %0" : "+x"(value) : "m"(masks[high]));
    return value;
#else
    return value & (high ? 0xffff0000 : 0xffff);
#endif
}

#if defined(GEMM_FP32) || defined(MB_ISA_AMX) || defined(MB_ISA_NEON_BF16) || \
    (defined(MB_ISA_AVX512_BF16) && defined(GEMM_BF16))
#define PARTS 1
MB_INLINE words unpack(words value, int part) { return (void)part, value; }

#elif defined(GEMM_BF16)
#define PARTS 2
MB_INLINE words unpack(words value, int part) { return part ? keep_half(value, 1) : value << 16; }

#elif defined(GEMM_FP16)
#define PARTS 2
MB_INLINE words unpack(words value, int part) {
    words halves = part ? value >> 16 : value;
#if LANES == 16
    __asm__("vpmovdw %0, %t0; vcvtph2ps %t0, %0" : "+v"(halves));
    return halves;
#elif LANES == 8
    if (!part) halves = keep_half(halves, 0);
    __asm__("vpackusdw %0, %0, %0; vpermq $8, %0, %0; vcvtph2ps %x0, %0" : "+x"(halves));
    return halves;
#elif defined(LANES_NEON)
    return (words)vcvt_f32_f16(vreinterpret_f16_u16(vmovn_u32((uint32x4_t)halves)));
#else
    /* Finite values only: move the fields into place, then correct the exponent's bias. */
    return (words)((sums)((halves & 0x8000) << 16 | (halves & 0x7fff) << 13) * 0x1p112f);
#endif
}

#elif defined(LANES_X86) /* int8, as two pairs of 16-bit integers */
#define PARTS 2
MB_INLINE words unpack(words value, int part) {
    typedef int16_t signed_pairs __attribute__((vector_size(VECTOR_BYTES)));
    return (words)((signed_pairs)(part ? value : value << 8) >> 8);
}

#else /* int8, one element at a time */
#define PARTS 4
MB_INLINE words unpack(words value, int part) { return (words)((signed_words)(value << (24 - 8 * part)) >> 24); }
#endif

#ifndef X86_ACCUMULATE
#define X86_ACCUMULATE(instruction, total, a, b) \
    __asm__ volatile(#instruction " %2, %1, %0" : "+v"(total) : "v"(a), "v"(b))
#endif

/* `a` is one unpacked word of A, for all lanes. On Arm it is named as an element of a register, which
 * spares the instruction that would spread it. */
MB_INLINE sums multiply_add(sums total, sum a, sums b) {
#if defined(MB_ISA_NEON_BF16) && defined(GEMM_BF16)
    __asm__("bfdot %0.4s, %1.8h, %2.2h[0]" : "+w"(total) : "w"(b), "w"(a));
    return total;
#elif defined(MB_ISA_NEON_BF16)
    __asm__("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(total) : "w"(b), "w"(a));
    return total;
#elif defined(MB_ISA_AVX512_BF16) && defined(GEMM_BF16)
    X86_ACCUMULATE(vdpbf16ps, total, splat(a), b);
    return total;
#elif defined(MB_ISA_AVX512_BF16)
    X86_ACCUMULATE(vpdpwssd, total, splat(a), b);
    return total;
#elif defined(LANES_X86) && defined(GEMM_INT8)
    sums products;
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                     : "+v"(total), "=&v"(products)
                     : "v"(splat(a)), "v"(b));
    return total;
#elif defined(LANES_X86)
    X86_ACCUMULATE(vfmadd231ps, total, splat(a), b);
    return total;
#elif defined(LANES_NEON) && !defined(GEMM_INT8)
    return vfmaq_n_f32(total, b, a);
#else
    return total + a * b;
#endif
}

#endif
