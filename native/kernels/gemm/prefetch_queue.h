/* The lines to prefetch during one K-block, issued at an even rate from inside the multiply loop. */
#ifndef MB_GEMM_PREFETCH_QUEUE_H
#define MB_GEMM_PREFETCH_QUEUE_H

#include "kernel.h"
#include "product.h"

#define LINE_BYTES 64
#define RUN_LINES 4

typedef struct {
    uintptr_t first;
    int64_t rows, row_bytes, stride;
} region;

typedef struct {
    uintptr_t line, row_end;
    /* Each step earns `lines` of credit and each line costs `steps`: both run out together. */
    int64_t credit, lines, steps;
    int64_t hint;
    region *current, *end;
    region regions[3];
} prefetch_queue;

static inline void queue_reset(prefetch_queue *queue, int64_t steps, int64_t hint) {
    queue->line = queue->row_end = 0;
    queue->credit = queue->lines = 0;
    queue->steps = steps;
    queue->hint = hint;
    queue->current = queue->end = queue->regions;
}

static inline void queue_add(prefetch_queue *queue, region more) {
    if (more.row_bytes == more.stride) more = (region){more.first, 1, more.rows * more.row_bytes, 0};
    int64_t most_offset = more.stride % LINE_BYTES ? LINE_BYTES - 1 : (int64_t)(more.first % LINE_BYTES);
    queue->lines += more.rows * divide_up(most_offset + more.row_bytes, LINE_BYTES);
    *queue->end++ = more;
}

MB_INLINE int queue_next_row(prefetch_queue *queue) {
    region *from = queue->current;
    if (from == queue->end) return 0;
    queue->line = from->first - from->first % LINE_BYTES;
    queue->row_end = from->first + from->row_bytes;
    from->first += from->stride;
    if (--from->rows == 0) queue->current++;
    return 1;
}

#define EACH_LINE(count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)

MB_INLINE void fetch_lines(const char *first, const int count, int64_t hint) {
    if (hint == HINT_T0) EACH_LINE(count) mb_hint_t0(first + i * LINE_BYTES);
    else if (hint == HINT_T1) EACH_LINE(count) mb_hint_t1(first + i * LINE_BYTES);
    else if (hint == HINT_T2) EACH_LINE(count) mb_hint_t2(first + i * LINE_BYTES);
    else if (hint == HINT_NTA) EACH_LINE(count) mb_hint_nta(first + i * LINE_BYTES);
    else EACH_LINE(count) (void)*(const volatile char *)(first + i * LINE_BYTES);
}

/* Issues the lines that are due, in runs: counting each line would cost several percent of the multiplies.
 * It makes no call, which would spill the caller's vector registers. */
MB_INLINE void queue_step(prefetch_queue *queue) {
    int64_t credit = queue->credit + queue->lines;
    if (credit > 0) {
        const int64_t steps = queue->steps, hint = queue->hint;
        uintptr_t line = queue->line;
        do {
            if (__builtin_expect(line + (RUN_LINES - 1) * LINE_BYTES < queue->row_end, 1)) {
                fetch_lines((const char *)line, RUN_LINES, hint);
                line += RUN_LINES * LINE_BYTES, credit -= RUN_LINES * steps;
            } else if (line < queue->row_end) {
                fetch_lines((const char *)line, 1, hint);
                line += LINE_BYTES, credit -= steps;
            } else if (queue_next_row(queue)) {
                line = queue->line;
            } else {
                credit = queue->lines = 0;
            }
        } while (credit > 0);
        queue->line = line;
    }
    queue->credit = credit;
}

#endif
