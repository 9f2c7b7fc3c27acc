/* Independent accesses to random words of a table. membench/suite/costs/random_access.py mirrors them.
 *
 * A random index for every access would cost more than a hit in L1 does. So the table is cut into LANES
 * equal parts, and one draw gives the place of an access in each. Draw i is the top of GOLDEN * i * i,
 * which takes two additions, is spread evenly, and repeats no stride for a prefetcher to follow.
 *
 * p[0] is the table, and p[1] the number of draws so far. n[0] is the words in a lane, n[1] the draws of
 * one call, and n[2] the word to write. A kernel that reads returns the sum of what it read. */
#include "kernel.h"

enum { LANES = 8 };
#define GOLDEN 0x9E3779B97F4A7C15u

typedef enum { READ, WRITE, UPDATE } operation;

/* Keeps the optimiser from working a value out again, or from assuming anything about it. */
#define HIDE(value, where) __asm__("" : "+" where(value))

#if defined(MB_ISA_SCALAR)
typedef struct {
    uint64_t of[2]; /* one chain of additions would be slower than the loads */
} sums;

/* Two bases and three offsets in registers reach every lane without further arithmetic. */
MB_INLINE void visit_lanes(operation op, uint64_t *first, int64_t lane_words, uint64_t word, sums *sum) {
    int64_t offsets[4] = {0, lane_words, 2 * lane_words, 3 * lane_words};
    uint64_t *bases[2] = {first, first + 4 * lane_words};
    HIDE(offsets[2], "r");
    HIDE(offsets[3], "r");
    HIDE(bases[1], "r");
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++) {
        uint64_t *at = bases[lane / 4] + offsets[lane % 4];
        if (op == READ) sum->of[lane % 2] += *at;
        else if (op == WRITE) *at = word;
        else *at += 1;
    }
}
#else
/* A gather waits for the register that it merges into. Told that the mask is full, the compiler would
 * pick any register for that, and chain the gathers; so the mask is hidden. */
#include <immintrin.h>

/* Indices of 32 bits, with which a gather is a tenth faster on Zen 5. They reach 16 GiB. */
typedef int32_t four_indices __attribute__((vector_size(16)));
typedef int32_t eight_indices __attribute__((vector_size(32)));

#if defined(MB_ISA_AVX2)
typedef struct {
    __m256i of;
} sums;

MB_INLINE void visit_lanes(operation op, uint64_t *first, int64_t lane_words, uint64_t word, sums *sum) {
    (void)op, (void)word; /* AVX2 has no scatter */
    __m256i all = _mm256_set1_epi64x(-1), none = _mm256_setzero_si256();
    HIDE(all, "x");
    const __m128i lower = (__m128i)((four_indices){0, 1, 2, 3} * (int32_t)lane_words);
    const __m128i upper = (__m128i)((four_indices){4, 5, 6, 7} * (int32_t)lane_words);
    sum->of = _mm256_add_epi64(sum->of, _mm256_mask_i32gather_epi64(none, (long long *)first, lower, all, 8));
    sum->of = _mm256_add_epi64(sum->of, _mm256_mask_i32gather_epi64(none, (long long *)first, upper, all, 8));
}
#else
typedef struct {
    __m512i of;
} sums;

MB_INLINE void visit_lanes(operation op, uint64_t *first, int64_t lane_words, uint64_t word, sums *sum) {
    __mmask16 all = 0xff;
    HIDE(all, "k");
    const __m256i lanes = (__m256i)((eight_indices){0, 1, 2, 3, 4, 5, 6, 7} * (int32_t)lane_words);
    const __m512i none = _mm512_setzero_si512();
    if (op == READ) sum->of = _mm512_add_epi64(sum->of, _mm512_mask_i32gather_epi64(none, all, lanes, first, 8));
    else _mm512_i32scatter_epi64(first, lanes, _mm512_set1_epi64(word), 8);
}
#endif
#endif

MB_INLINE uint64_t draw_and_visit(operation op, const mb_args *args) {
    uint64_t *table = args->p[0], *drawn = args->p[1];
    const uint64_t lane_words = args->n[0], word = args->n[2];
    uint64_t square = GOLDEN * *drawn * *drawn, to_next = GOLDEN * (2 * *drawn + 1);
    sums sum = {{0}};
#pragma GCC unroll 4
    for (int64_t left = args->n[1]; left > 0; left--, square += to_next, to_next += 2 * GOLDEN) {
        uint64_t *first = table + (uint64_t)((unsigned __int128)square * lane_words >> 64);
        HIDE(first, "r");
        visit_lanes(op, first, lane_words, word, &sum);
    }
    *drawn += args->n[1];
    uint64_t total = 0;
    for (unsigned i = 0; i < sizeof sum / sizeof total; i++) total += sum.of[i];
    return total;
}

MB_ISA_KERNEL(random_read) { return draw_and_visit(READ, args); }
#if !defined(MB_ISA_AVX2)
MB_ISA_KERNEL(random_write) { return draw_and_visit(WRITE, args); }
#endif
#if defined(MB_ISA_SCALAR)
MB_ISA_KERNEL(random_update) { return draw_and_visit(UPDATE, args); }
#endif
