/* What the blocked loops need from an instruction set, for one element type. */
#ifndef MB_GEMM_BACK_END_H
#define MB_GEMM_BACK_END_H

#include "prefetch_queue.h"

/* One K-block of A or B. A strip is a row of A or a column of B. */
typedef struct {
    const char *first;
    int64_t stride;
    int64_t strips, k;
    enum { BY_STRIP, BY_ELEMENT, BY_WORD } order; /* what `stride` moves on by */
} panel;

typedef struct {
    const char *a;
    int64_t a_row, a_chunk; /* bytes to the next row and to the next chunk */
    const char *b;
    int64_t b_word, b_panel; /* bytes to the next word of K and to the next 16 columns */
    int64_t depth;           /* in words: whole chunks */
    const char *from;        /* a dense tile of sums, or NULL to start from `initial` */
    int64_t initial;
    char *to;
    int64_t to_row;
    int looks_ahead;      /* whether to prefetch the next sums into L1, on a back end fast enough to need it */
    int leads_a, leads_b; /* whether to prefetch the tile's own operands, LEAD_WORDS ahead */
} tile_job;

/* One line of each row. `a` is the chunk that is being multiplied. */
MB_INLINE void lead_a(const tile_job *job, const char *a, int64_t rows, int64_t hint) {
    a += LEAD_WORDS / CHUNK_WORDS * job->a_chunk;
    for (int64_t row = 0; row < rows; row++) fetch_lines(a + row * job->a_row, 1, hint);
}

/* `count` words of one panel, from the word that is being multiplied. */
MB_INLINE void lead_b(const char *b, const int count, int64_t hint) {
    fetch_lines(b + LEAD_WORDS * CHUNK_BYTES, count, hint);
}

typedef struct {
    int64_t element_bytes, parts;
    int64_t tile_rows, tile_columns, row_grain, least_busy_rows, step_words, reads_a_in_place;
    void (*multiply_tile)(const tile_job *job, prefetch_queue *queue, int64_t rows);
    void (*stage_a)(panel from, int64_t first_row, int64_t rows, int64_t depth, char *staged);
    void (*stage_b)(panel from, int64_t depth, char *staged);
    void (*store_checked)(const char *tile, int64_t rows, int64_t columns, char *to, int64_t stride, int64_t layout);
} back_end;

/* p: the gemm_product, A, B, C, then room for a block's sums, a sub-block's A and a K-block's B. */
void mb_multiply_blocks(const back_end *with, const mb_args *args);

#endif
