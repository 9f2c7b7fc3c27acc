/* The microkernel for vector registers: each word of A is broadcast against a row of B. */

/* As tall as the registers allow: B is loaded from L2 and unpacked once for each row of tiles. */
#if LANES == 16 && defined(GEMM_BF16) && PARTS == 2
#define TILE_ROWS 14
#elif defined(GEMM_BF16_WIDE)
#define TILE_ROWS 6
#elif LANES == 16
#define TILE_ROWS 12
#elif defined(LANES_NEON) || (LANES == 8 && !defined(GEMM_INT8))
#define TILE_ROWS 6
#else
#define TILE_ROWS 4
#endif

/* A bf16 dot product uses up its operands twice as fast as a widened multiply. Its loop has no time to copy A,
 * and gains from asking L1 for the next tile's sums. */
#if defined(MB_ISA_AVX512_BF16) && defined(GEMM_BF16)
#define DOT_PRODUCT 1
#else
#define DOT_PRODUCT 0
#endif

/* Where a word takes only a dozen cycles, a loop over words costs a share that can be seen. */
#if DOT_PRODUCT || LANES == 8
#define WORD_LOOP UNROLLED
#else
#define WORD_LOOP ROLLED
#endif

#if defined(LANES_NEON) || defined(GEMM_BF16_WIDE)
#define TILE_VECTORS 4
#else
#define TILE_VECTORS 2
#endif

#if defined(__aarch64__)
#define IN_VECTOR_REGISTER "+w"
#else
#define IN_VECTOR_REGISTER "+v"
#endif

/* The wide tile is for tall products with a B in PANELS. It takes fewer instructions for each multiply, which
 * counts when another thread shares the core, and one turn of the prefetch queue serves a whole chunk. */
#if defined(GEMM_BF16_WIDE)
#define WIDE 1
#else
#define WIDE 0
#endif
#define STEP_WORDS (WIDE ? CHUNK_WORDS : 4)
#define GROUP_WORDS 4 /* in one pass of the innermost loop; 8 and 16 are slower on Zen 5 */
#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define ROW_GRAIN (TILE_ROWS == 12 ? 4 : 2)
/* Two multipliers need eight sums to stay busy at a latency of four, and twelve at the dot product's six. */
#define LEAST_BUSY_ROWS (DOT_PRODUCT ? 16 / TILE_VECTORS : TILE_ROWS == 6 && TILE_VECTORS == 2 ? 4 : ROW_GRAIN)
#define READS_A_IN_PLACE DOT_PRODUCT

MB_INLINE int64_t tiles_begin(int64_t m) { return (void)m, ROW_GRAIN; }
MB_INLINE void tiles_end(void) {}

#define EACH_SUM(rows) \
    UNROLLED for (int row = 0; row < (rows); row++) UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

/* An x86 address reaches three rows from one register, at 0, 1 and 2 strides. */
enum { ROWS_A_POINTER = READS_A_IN_PLACE ? 3 : TILE_ROWS, A_POINTERS = TILE_ROWS / ROWS_A_POINTER };

/* Where the next word of A and of B lies. */
typedef struct {
    const char *a[A_POINTERS], *b;
    int64_t a_row, a_two_rows, b_word, b_panel;
} cursor;

/* Left to itself, the compiler gives every address in an unrolled loop a register, and runs out. */
#if DOT_PRODUCT
#define HIDE(value) __asm__ volatile("" : "+r"(value))
#else
#define HIDE(value) (void)0
#endif

MB_INLINE const char *a_row(const cursor *at, int row) {
    const int below = row % ROWS_A_POINTER;
    return at->a[row / ROWS_A_POINTER] + (below == 2 ? at->a_two_rows : below * at->a_row);
}

MB_INLINE void move_a(cursor *at, int rows, int64_t bytes) {
    UNROLLED for (int i = 0; i * ROWS_A_POINTER < rows; i++) {
        at->a[i] += bytes;
        HIDE(at->a[i]);
    }
    HIDE(at->a_row);
    HIDE(at->a_two_rows);
}

/* Where the `v`th vector of a row of B lies. A vector of 16 lanes takes a whole panel. */
MB_INLINE const char *b_vector(const cursor *at, int v) {
    return at->b + v * (LANES == CHUNK_WORDS ? at->b_panel : VECTOR_BYTES);
}

MB_INLINE void multiply_word(sums tile[][TILE_VECTORS], int rows, const cursor *at, int word) {
    UNROLLED for (int part = 0; part < PARTS; part++) {
        sums b_row[TILE_VECTORS];
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++) b_row[v] = (sums)unpack(load_words(b_vector(at, v)), part);
        UNROLLED for (int row = 0; row < rows; row++) {
            /* One broadcast serves the row. Folded into each multiply, it would double the loads. */
            const sum a = ((const sum *)(a_row(at, row) + part * STAGED_PART_BYTES))[word];
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) tile[row][v] = multiply_add(tile[row][v], a, b_row[v]);
        }
        /* B is loaded again for the next part: there is no register to keep it in. */
        MB_COMPILER_BARRIER();
    }
}

MB_INLINE void multiply_group(sums tile[][TILE_VECTORS], int rows, cursor *at) {
    WORD_LOOP for (int word = 0; word < GROUP_WORDS; word++) {
        multiply_word(tile, rows, at, word);
        at->b += at->b_word;
        if (!WIDE) HIDE(at->b); /* a constant stride needs no register */
        move_a(at, rows, 0);
    }
    move_a(at, rows, GROUP_WORDS * WORD_BYTES);
}

MB_INLINE void multiply_chunk(sums tile[][TILE_VECTORS], int rows, cursor *at, prefetch_queue *queue) {
    ROLLED for (int step = 0; step < CHUNK_WORDS / STEP_WORDS; step++) {
        queue_step(queue);
        ROLLED for (int group = 0; group < STEP_WORDS / GROUP_WORDS; group++) multiply_group(tile, rows, at);
    }
}

/* With a single K-block the queue is empty, and the tile prefetches its own B. */
MB_INLINE void multiply_chunk_leading(sums tile[][TILE_VECTORS], int rows, cursor *at, int64_t hint) {
    ROLLED for (int group = 0; group < CHUNK_WORDS / GROUP_WORDS; group++) {
        UNROLLED for (int v = 0; v < TILE_VECTORS; v += CHUNK_WORDS / LANES)
            lead_b(b_vector(at, v), GROUP_WORDS, hint);
        multiply_group(tile, rows, at);
    }
}

MB_INLINE void multiply_rows(const tile_job *job, prefetch_queue *queue, const int rows) {
    sums tile[TILE_ROWS][TILE_VECTORS];
    if (job->from)
        EACH_SUM(rows) tile[row][v] = (sums)load_words(job->from + row * TILE_ROW_BYTES + v * VECTOR_BYTES);
    else
        EACH_SUM(rows) tile[row][v] = splat((sum)job->initial);

    const int64_t row_bytes = READS_A_IN_PLACE ? job->a_row : CHUNK_BYTES;
    const int64_t a_chunk = READS_A_IN_PLACE ? job->a_chunk : STAGED_CHUNK_BYTES;
    cursor at = {{0}, job->b, row_bytes, 2 * row_bytes, WIDE ? CHUNK_BYTES : job->b_word, job->b_panel};
    UNROLLED for (int i = 0; i < A_POINTERS; i++) at.a[i] = job->a + i * ROWS_A_POINTER * row_bytes;
    move_a(&at, rows, 0);
    const char *next_sums = DOT_PRODUCT && job->looks_ahead && job->from ? job->from + rows * TILE_ROW_BYTES : NULL;
    for (int64_t chunk = 0, chunks = job->depth / CHUNK_WORDS; chunk < chunks; chunk++) {
        if (next_sums && chunk * RUN_LINES < rows * TILE_VECTORS)
            fetch_lines(next_sums + chunk * RUN_LINES * LINE_BYTES, RUN_LINES, HINT_T0);
        if (job->leads_a) lead_a(job, at.a[0], rows, queue->hint);
        if (job->leads_b) multiply_chunk_leading(tile, rows, &at, queue->hint);
        else multiply_chunk(tile, rows, &at, queue);
        move_a(&at, rows, a_chunk - CHUNK_BYTES);
    }

    char *const to = job->to;
    const int64_t to_row = job->to_row;
    EACH_SUM(rows) store_words(to + row * to_row + v * VECTOR_BYTES, (words)tile[row][v]);
}

static void multiply_tile(const tile_job *job, prefetch_queue *queue, int64_t rows) {
#define FOR_HEIGHT(height) \
    if (height <= TILE_ROWS && height % ROW_GRAIN == 0 && rows == height) multiply_rows(job, queue, height)
    FOR_HEIGHT(14);
    FOR_HEIGHT(12);
    FOR_HEIGHT(10);
    FOR_HEIGHT(8);
    FOR_HEIGHT(6);
    FOR_HEIGHT(4);
    FOR_HEIGHT(2);
}

/* `turns` multiply-adds into each sum of a tile, with no load or unpacking. Returns how many products. */
MB_INLINE int64_t multiply_in_registers(const char *operands, char *result, int64_t turns) {
    sums tile[TILE_ROWS][TILE_VECTORS];
    sums b = (sums)unpack(load_words(operands), 0);
    sum a = ((sums)unpack(load_words(operands + VECTOR_BYTES), 0))[0];
    EACH_SUM(TILE_ROWS) tile[row][v] = splat(0);
    for (int64_t turn = 0; turn < turns; turn++) EACH_SUM(TILE_ROWS) {
        /* Otherwise the compiler would compute one product, or one sum, for all. */
        __asm__ volatile("" : IN_VECTOR_REGISTER(b));
        tile[row][v] = multiply_add(tile[row][v], a, b);
    }
    EACH_SUM(TILE_ROWS) store_words(result + row * TILE_ROW_BYTES + v * VECTOR_BYTES, (words)tile[row][v]);
    return turns * TILE_ROWS * TILE_COLUMNS * PER_WORD / PARTS;
}
