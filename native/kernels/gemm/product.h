/* One thread's part of C = initial + A B. suite/gemm/common/gemm_kernels.py mirrors these declarations. */
#ifndef MB_GEMM_PRODUCT_H
#define MB_GEMM_PRODUCT_H

#include <stdint.h>

/* Kernels see operands as 32-bit words, each holding 1, 2 or 4 elements that follow one another in K.
 * A chunk is 16 words: one cache line, and one row of an AMX tile. */
#define WORD_BYTES 4
#define CHUNK_WORDS 16
#define CHUNK_BYTES 64
/* A tile fits in TILE_MOST x TILE_MOST sums, and its width divides TILE_MOST. The exception is that of the
 * type bf16_wide, which needs a B in PANELS, and N, block_n and sub_n in multiples of 64. */
#define TILE_MOST 32

enum {
    ROW_MAJOR,
    COLUMN_MAJOR,
    VNNI,   /* B only: words as [K][N] */
    PANELS, /* B only: words as [K-block][N / 16][K][16], zero-padded to whole chunks and TILE_MOST columns */
};
enum { HINT_T0, HINT_T1, HINT_T2, HINT_NTA, HINT_LOAD };
enum {
    PREFETCH_A = 1,
    PREFETCH_B = 2,
    PREFETCH_C = 4,
    PREFETCH_PROLOGUE = 8,
    PREFETCH_NEXT_INTO_L1 = 16,
    /* For a single K-block and a B in PANELS: A and B, LEAD_WORDS ahead of their loads. That reaches past their
     * ends, so the hint must not be HINT_LOAD. */
    PREFETCH_IN_TILE = 32,
};
/* 4 KiB of a panel. On Zen 5, half of that leaves cold lines late, and twice that slows warm ones. */
#define LEAD_WORDS 64

typedef struct {
    int64_t m, n, k;
    int64_t a_layout, b_layout, c_layout;
    int64_t c_stride; /* in elements */
    int64_t initial;
    int64_t block_m, block_n, block_k;
    int64_t sub_m, sub_n; /* multiples of TILE_MOST; a sub_m of 0 is one row of tiles */
    int64_t first_block, block_count;
    int64_t prefetch, distance, hint;
} gemm_product;

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t divide_up(int64_t value, int64_t unit) { return (value + unit - 1) / unit; }
static inline int64_t round_up(int64_t value, int64_t unit) { return divide_up(value, unit) * unit; }

#endif
