/* The microkernel for vector registers: each word of A is broadcast against a row of B. */

/* As tall as the registers allow: B is loaded from L2 and unpacked once for each row of tiles. */
#if LANES == 16 && defined(GEMM_BF16) && PARTS == 2
#define TILE_ROWS 14
#elif LANES == 16
#define TILE_ROWS 12
#elif defined(LANES_NEON) || (LANES == 8 && !defined(GEMM_INT8))
#define TILE_ROWS 6
#else
#define TILE_ROWS 4
#endif

/* A bf16 dot product uses up B twice as fast as a widened multiply: its loop is unrolled, and gains from
 * asking L1 for the B of the next step. */
#if defined(MB_ISA_AVX512_BF16) && defined(GEMM_BF16)
#define STEP_WORDS 8
#define WORD_LOOP UNROLLED
#define CAN_LOOK_AHEAD 1
#else
#define STEP_WORDS 4
#define WORD_LOOP _Pragma("GCC unroll 1")
#define CAN_LOOK_AHEAD 0
#endif

#if defined(LANES_NEON)
#define TILE_VECTORS 4
#define IN_VECTOR_REGISTER "+w"
#elif defined(__aarch64__)
#define TILE_VECTORS 2
#define IN_VECTOR_REGISTER "+w"
#else
#define TILE_VECTORS 2
#define IN_VECTOR_REGISTER "+v"
#endif

#define TILE_COLUMNS (TILE_VECTORS * LANES)
#define ROW_GRAIN (TILE_ROWS == 12 ? 4 : 2)
#define READS_A_IN_PLACE 0

MB_INLINE void tiles_begin(void) {}
MB_INLINE void tiles_end(void) {}

#define EACH_SUM(rows) \
    UNROLLED for (int row = 0; row < (rows); row++) UNROLLED for (int v = 0; v < TILE_VECTORS; v++)

/* Where the `v`th vector of a row of B lies. Only a tile of 32 columns spans two panels. */
MB_INLINE const char *b_vector(const char *b, int64_t b_panel, int v) {
    return b + v * (LANES == CHUNK_WORDS ? b_panel : VECTOR_BYTES);
}

MB_INLINE void multiply_word(sums tile[][TILE_VECTORS], int rows, const char *a, const char *b, int64_t b_panel) {
    UNROLLED for (int part = 0; part < PARTS; part++) {
        sums b_row[TILE_VECTORS];
        UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
            b_row[v] = (sums)unpack(load_words(b_vector(b, b_panel, v)), part);
        UNROLLED for (int row = 0; row < rows; row++) {
            const sum *at = (const sum *)(a + part * STAGED_PART_BYTES + row * CHUNK_BYTES), a_word = *at;
            /* Alternating the two forms keeps both the decoder and the load ports below their limits. */
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
                tile[row][v] = FOLDS_BROADCAST && row % 2 ? multiply_add_from(tile[row][v], at, b_row[v])
                                                          : multiply_add(tile[row][v], a_word, b_row[v]);
        }
        /* B is loaded again for the next part: there is no register to keep it in. */
        MB_COMPILER_BARRIER();
    }
}

MB_INLINE void multiply_rows(const tile_job *job, prefetch_queue *queue, const int rows) {
    sums tile[TILE_ROWS][TILE_VECTORS];
    if (job->from)
        EACH_SUM(rows) tile[row][v] = (sums)load_words(job->from + row * TILE_ROW_BYTES + v * VECTOR_BYTES);
    else
        EACH_SUM(rows) tile[row][v] = splat((sum)job->initial);

    const int64_t b_word = job->b_word, b_panel = job->b_panel, depth = job->depth;
    const char *a = job->a, *b = job->b;
    /* At a distance of 0 the hints name lines just loaded and do nothing, which is cheaper than a branch. */
    const int64_t ahead = job->looks_ahead ? STEP_WORDS * b_word : 0, next_panel_ahead = b_panel + ahead;
    for (int64_t done = 0; done < depth;) {
        queue_step(queue);
        WORD_LOOP for (int word = 0; word < STEP_WORDS; word++, a += WORD_BYTES, b += b_word) {
            multiply_word(tile, rows, a, b, b_panel);
            if (CAN_LOOK_AHEAD) __builtin_prefetch(b + ahead), __builtin_prefetch(b + next_panel_ahead);
        }
        done += STEP_WORDS;
        if (done % CHUNK_WORDS == 0) a += STAGED_CHUNK_BYTES - CHUNK_BYTES;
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
