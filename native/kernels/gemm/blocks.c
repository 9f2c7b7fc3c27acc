/* The blocked product, for any back end.
 *
 * A block of C advances through K a K-block at a time, its sums kept in tile order, and the last K-block
 * stores into C. `gemm` is the case of blocks as tall as C, and a B in PANELS. */
#include "back_end.h"

typedef struct {
    const back_end *with;
    const gemm_product *product;
    const char *a, *b;
    char *c, *sums, *staged_a, *staged_b;
    const volatile int32_t *cancel;
    int64_t row, rows, column, columns; /* the block's place in C */
} block;

/* One K-block of one block. */
typedef struct {
    const block *at;
    panel a;
    const char *b;
    int first, last;
    char *sums; /* the next tile's */
    tile_job job;
    prefetch_queue queue;
} sweep;

/* The words that hold `k` elements, in whole chunks. */
static int64_t depth_of(const block *at, int64_t k) {
    return round_up(k * at->with->element_bytes, CHUNK_BYTES) / WORD_BYTES;
}

static int fills_chunks(const block *at, const panel *of) {
    return of->k * at->with->element_bytes % CHUNK_BYTES == 0;
}

static panel dense_panel(const block *at, const char *matrix, int by_strip, int64_t all_strips, int64_t strip,
                         int64_t strips, int64_t k) {
    const int64_t size = at->with->element_bytes, all_k = at->product->k,
                  taken = least(at->product->block_k, all_k - k);
    if (by_strip) return (panel){matrix + (strip * all_k + k) * size, all_k * size, strips, taken, BY_STRIP};
    return (panel){matrix + (k * all_strips + strip) * size, all_strips * size, strips, taken, BY_ELEMENT};
}

static panel a_panel(const block *at, int64_t k) {
    return dense_panel(at, at->a, at->product->a_layout == ROW_MAJOR, at->product->m, at->row, at->rows, k);
}

static panel b_panel(const block *at, int64_t k) {
    const gemm_product *product = at->product;
    const int64_t layout = product->b_layout, size = at->with->element_bytes;
    if (layout == ROW_MAJOR || layout == COLUMN_MAJOR)
        return dense_panel(at, at->b, layout == COLUMN_MAJOR, product->n, at->column, at->columns, k);
    const int64_t taken = least(product->block_k, product->k - k);
    if (layout == VNNI)
        return (panel){at->b + k * size * product->n + at->column * WORD_BYTES, product->n * WORD_BYTES,
                       at->columns, taken, BY_WORD};
    const int64_t column_bytes = depth_of(at, taken) * WORD_BYTES, columns = round_up(at->columns, TILE_MOST);
    const char *first = at->b + k * size * round_up(product->n, TILE_MOST) + at->column * column_bytes;
    return (panel){first, columns * WORD_BYTES, columns, column_bytes / size, BY_WORD};
}

static char *c_at(const block *at, int64_t row, int64_t column) {
    const int64_t stride = at->product->c_stride;
    row += at->row, column += at->column;
    return at->c +
           (at->product->c_layout == ROW_MAJOR ? row * stride + column : column * stride + row) * WORD_BYTES;
}

static region panel_region(const block *at, panel of) {
    const uintptr_t first = (uintptr_t)of.first;
    const int64_t size = at->with->element_bytes;
    if (of.order == BY_STRIP) return (region){first, of.strips, of.k * size, of.stride};
    if (of.order == BY_ELEMENT) return (region){first, of.k, of.strips * size, of.stride};
    return (region){first, divide_up(of.k * size, WORD_BYTES), of.strips * WORD_BYTES, of.stride};
}

static region c_region(const block *at) {
    const int by_row = at->product->c_layout == ROW_MAJOR;
    return (region){(uintptr_t)c_at(at, 0, 0), by_row ? at->rows : at->columns,
                    (by_row ? at->columns : at->rows) * WORD_BYTES, at->product->c_stride * WORD_BYTES};
}

static void queue_panels(prefetch_queue *queue, const block *at, int64_t k) {
    if (k >= at->product->k) return;
    if (at->product->prefetch & PREFETCH_B) queue_add(queue, panel_region(at, b_panel(at, k)));
    if (at->product->prefetch & PREFETCH_A) queue_add(queue, panel_region(at, a_panel(at, k)));
}

static int leads(const gemm_product *product, int64_t operand) {
    return product->prefetch & PREFETCH_IN_TILE && product->prefetch & operand;
}

/* Rows a large power of two apart would crowd into a few sets of L1. */
static int lies_well(const block *at, const panel *a) {
    return a->order == BY_STRIP && fills_chunks(at, a) && a->stride % 2048 != 0;
}

/* The rows of the next tile down. It leaves some to the last tile if that would be too low otherwise. */
static int64_t next_rows(const back_end *with, int64_t rows_left) {
    if (rows_left <= with->tile_rows) return rows_left;
    const int too_low = rows_left - with->tile_rows + with->row_grain <= with->least_busy_rows;
    return with->tile_rows - (too_low ? with->row_grain : 0);
}

/* A sub-block's rows are staged when its leftmost tiles first need them. */
static void choose_a(sweep *now, int64_t tiles_above, int64_t row, int64_t rows, int leftmost) {
    const back_end *with = now->at->with;
    tile_job *job = &now->job;
    if (with->reads_a_in_place && row + rows <= now->a.strips && lies_well(now->at, &now->a)) {
        job->a = now->a.first + row * now->a.stride, job->a_row = now->a.stride, job->a_chunk = CHUNK_BYTES;
        return;
    }
    char *staged = now->at->staged_a + tiles_above * with->tile_rows * with->parts * job->depth * WORD_BYTES;
    if (leftmost) with->stage_a(now->a, row, rows, job->depth, staged);
    job->a = staged, job->a_row = CHUNK_BYTES, job->a_chunk = with->parts * with->tile_rows * CHUNK_BYTES;
}

static void choose_b(sweep *now, int64_t k) {
    const block *at = now->at;
    const panel b = b_panel(at, k);
    tile_job *job = &now->job;
    now->b = b.first, job->b_word = CHUNK_BYTES, job->b_panel = job->depth * CHUNK_BYTES;
    if (at->product->b_layout == PANELS) return;
    if (b.order == BY_WORD && b.strips % at->with->tile_columns == 0 && fills_chunks(at, &b)) {
        job->b_word = b.stride, job->b_panel = CHUNK_BYTES;
        return;
    }
    at->with->stage_b(b, job->depth, at->staged_b);
    now->b = at->staged_b;
}

static void multiply_sub_block(sweep *now, int64_t first_row, int64_t row_end, int64_t first_column,
                               int64_t column_end) {
    const block *at = now->at;
    const back_end *with = at->with;
    const int64_t c_layout = at->product->c_layout, c_stride = at->product->c_stride * WORD_BYTES;
    const int64_t width = with->tile_columns;
    tile_job *job = &now->job;
    for (int64_t row = first_row, rows, tiles_above = 0; row < row_end; row += rows, tiles_above++) {
        rows = next_rows(with, row_end - row);
        const int64_t height = rows + (-rows & (with->row_grain - 1));
        choose_a(now, tiles_above, row, height, first_column == 0);
        for (int64_t column = first_column; column < column_end; column += width) {
            const int64_t columns = least(width, column_end - column);
            const int into_c = now->last && c_layout == ROW_MAJOR && rows == height && columns == width;
            job->b = now->b + column / CHUNK_WORDS * job->b_panel + column % CHUNK_WORDS * WORD_BYTES;
            job->from = now->first ? NULL : now->sums;
            job->to = into_c ? c_at(at, row, column) : now->sums;
            job->to_row = into_c ? c_stride : width * WORD_BYTES;
            job->leads_a = column == 0 && leads(at->product, PREFETCH_A);
            with->multiply_tile(job, &now->queue, height);
            if (now->last && !into_c)
                with->store_checked(now->sums, rows, columns, c_at(at, row, column), c_stride, c_layout);
            now->sums += height * width * WORD_BYTES;
        }
    }
}

static void multiply_block(const block *at) {
    const gemm_product *product = at->product;
    const int64_t height = at->with->tile_rows, sub_m = product->sub_m ? product->sub_m : height;
    const int64_t tiles_down =
        at->rows / sub_m * divide_up(sub_m, height) + divide_up(at->rows % sub_m, height);
    const int64_t tiles = tiles_down * divide_up(at->columns, at->with->tile_columns);
    const int64_t ahead = product->distance * product->block_k;
    /* C is first touched in the last K-block, and is prefetched as far ahead of that as the panels are. */
    const int64_t last_k = (product->k - 1) / product->block_k * product->block_k;
    const int64_t c_prefetch_k = last_k - least(last_k, ahead ? ahead : product->block_k);
    sweep now = {
        .at = at,
        .job = {.initial = product->initial,
                .looks_ahead = product->prefetch & PREFETCH_NEXT_INTO_L1,
                .leads_b = leads(product, PREFETCH_B)}};

    if (product->prefetch & PREFETCH_PROLOGUE)
        for (int64_t k = 0; k < least(ahead, product->k); k += product->block_k) {
            queue_reset(&now.queue, 1, product->hint);
            queue_panels(&now.queue, at, k);
            queue_step(&now.queue);
        }

    for (int64_t k = 0; k < product->k; k += product->block_k) {
        now.a = a_panel(at, k);
        now.job.depth = depth_of(at, now.a.k);
        now.first = k == 0, now.last = k == last_k;
        now.sums = at->sums;
        choose_b(&now, k);
        queue_reset(&now.queue, tiles * now.job.depth / at->with->step_words, product->hint);
        if (ahead) queue_panels(&now.queue, at, k + ahead);
        if (product->prefetch & PREFETCH_C && k == c_prefetch_k) queue_add(&now.queue, c_region(at));

        for (int64_t row = 0, rows; row < at->rows; row += rows) {
            if (*at->cancel) return;
            rows = product->sub_m ? least(sub_m, at->rows - row) : next_rows(at->with, at->rows - row);
            for (int64_t column = 0; column < at->columns; column += product->sub_n)
                multiply_sub_block(&now, row, row + rows, column, least(column + product->sub_n, at->columns));
        }
    }
}

void mb_multiply_blocks(const back_end *with, const mb_args *args) {
    const gemm_product *product = args->p[0];
    block at = {with,       product,      args->p[1], args->p[2], args->p[3], args->p[4], args->p[5],
                args->p[6], args->cancel, 0,          0,          0,          0};
    const int64_t blocks_across = divide_up(product->n, product->block_n);
    for (int64_t i = product->first_block; i < product->first_block + product->block_count && !*at.cancel;
         i++) {
        at.row = i / blocks_across * product->block_m, at.rows = least(product->block_m, product->m - at.row);
        at.column = i % blocks_across * product->block_n,
        at.columns = least(product->block_n, product->n - at.column);
        multiply_block(&at);
    }
}
