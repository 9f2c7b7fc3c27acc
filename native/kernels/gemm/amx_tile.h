/* The AMX microkernel. Tiles 0 to 3 hold 32 x 32 sums, 4 and 5 the upper and lower rows of A, 6 and 7 the
 * left and right columns of B.
 *
 * Tile registers are not renamed and each load or store is many micro-operations, so the order matters:
 * every load comes just before its first use, and every store just after the next multiply has begun. */
#include "amx_instructions.h"

#define TILE_ROWS 32
#define TILE_COLUMNS 32
#define ROW_GRAIN 16
#define LEAST_BUSY_ROWS ROW_GRAIN
#define STEP_WORDS (CHUNK_WORDS / 2)
#define READS_A_IN_PLACE 1

#if defined(GEMM_INT8)
#define AMX_DOT AMX_DOT_INT8
#else
#define AMX_DOT AMX_DOT_BF16
#endif

/* A product of under 16 rows gets upper tiles of its own height, so that A needs no padded copy. */
MB_INLINE int64_t tiles_begin(int64_t m) {
    const uint8_t upper = (uint8_t)least(m, ROW_GRAIN);
    const struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {1, 0, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {upper, upper, 16, 16, upper, 16, 16, 16}};
    AMX_CONFIGURE(config);
    return m < ROW_GRAIN ? 1 : ROW_GRAIN;
}

MB_INLINE void tiles_end(void) { AMX_RELEASE(); }

/* A row of tiles uses its A again and again, and each line of B once: B is loaded with the hint that
 * keeps it from displacing A from L1. */
MB_INLINE void multiply_rows(const tile_job *job, prefetch_queue *queue, int64_t rows, const int both_halves) {
    _Alignas(64) sum filled[TILE_COLUMNS];
    const char *from = job->from;
    int64_t from_row = TILE_ROW_BYTES;
    if (!from) {
        for (int i = 0; i < TILE_COLUMNS; i++) filled[i] = (sum)job->initial;
        from = (const char *)filled, from_row = 0;
    }
    const int64_t a_row = job->a_row, b_word = job->b_word, to_row = job->to_row;
    const char *a = job->a, *b = job->b;
    char *const to = job->to;
    const char *next_sums = job->looks_ahead && job->from ? job->from + rows * TILE_ROW_BYTES : NULL;

    for (int64_t word = 0; word < job->depth; word += CHUNK_WORDS) {
        const int first = word == 0, last = word + CHUNK_WORDS == job->depth;
        if (first) AMX_LOAD_ONCE(0, from, from_row);
        AMX_LOAD(4, a, a_row);
        AMX_LOAD_ONCE(6, b, b_word);
        AMX_DOT(0, 4, 6);
        queue_step(queue);
        if (job->leads_b) lead_b(b, CHUNK_WORDS, queue->hint);
        if (first) AMX_LOAD_ONCE(1, from + CHUNK_BYTES, from_row);
        AMX_LOAD_ONCE(7, b + job->b_panel, b_word);
        AMX_DOT(1, 4, 7);
        if (last) AMX_STORE(0, to, to_row);
        if (both_halves) {
            if (first) AMX_LOAD_ONCE(2, from + 16 * from_row, from_row);
            AMX_LOAD(5, a + 16 * a_row, a_row);
            AMX_DOT(2, 5, 6);
        }
        queue_step(queue);
        if (job->leads_b) lead_b(b + job->b_panel, CHUNK_WORDS, queue->hint);
        if (last) AMX_STORE(1, to + CHUNK_BYTES, to_row);
        if (both_halves) {
            if (first) AMX_LOAD_ONCE(3, from + 16 * from_row + CHUNK_BYTES, from_row);
            AMX_DOT(3, 5, 7);
        }
        /* The next tile's sums, four rows in each chunk. */
        if (next_sums && word / 4 < rows) fetch_lines(next_sums + word / 4 * TILE_ROW_BYTES, 8, HINT_T0);
        if (job->leads_a) lead_a(job, a, rows, queue->hint);
        a += job->a_chunk;
        b += CHUNK_WORDS * b_word;
    }
    if (both_halves) {
        AMX_STORE(2, to + 16 * to_row, to_row);
        AMX_STORE(3, to + 16 * to_row + CHUNK_BYTES, to_row);
    }
}

static void multiply_tile(const tile_job *job, prefetch_queue *queue, int64_t rows) {
    if (rows == TILE_ROWS) multiply_rows(job, queue, TILE_ROWS, 1);
    else multiply_rows(job, queue, rows, 0);
}

/* `turns` multiply-adds into each of four tiles, with no load. Returns how many products. */
MB_INLINE int64_t multiply_in_registers(const char *operands, char *result, int64_t turns) {
    static const _Alignas(64) char zeros[CHUNK_BYTES];
    AMX_LOAD(0, zeros, 0);
    AMX_LOAD(1, zeros, 0);
    AMX_LOAD(2, zeros, 0);
    AMX_LOAD(3, zeros, 0);
    AMX_LOAD(4, operands, CHUNK_BYTES);
    AMX_LOAD(5, operands + 1024, CHUNK_BYTES);
    AMX_LOAD(6, operands + 2048, CHUNK_BYTES);
    AMX_LOAD(7, operands + 3072, CHUNK_BYTES);
    for (int64_t turn = 0; turn < turns; turn++) {
        AMX_DOT(0, 4, 6);
        AMX_DOT(1, 4, 7);
        AMX_DOT(2, 5, 6);
        AMX_DOT(3, 5, 7);
    }
    AMX_STORE(0, result, TILE_ROW_BYTES);
    AMX_STORE(1, result + CHUNK_BYTES, TILE_ROW_BYTES);
    AMX_STORE(2, result + 16 * TILE_ROW_BYTES, TILE_ROW_BYTES);
    AMX_STORE(3, result + 16 * TILE_ROW_BYTES + CHUNK_BYTES, TILE_ROW_BYTES);
    return turns * TILE_ROWS * TILE_COLUMNS * CHUNK_WORDS * PER_WORD;
}
