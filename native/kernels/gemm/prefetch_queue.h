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

MB_INLINE void fetch_line(uintptr_t address, int64_t hint) {
    const char *line = (const char *)address;
    if (__builtin_expect(hint == HINT_T1, 1)) mb_hint_t1(line);
    else if (hint == HINT_T0) mb_hint_t0(line);
    else if (hint == HINT_T2) mb_hint_t2(line);
    else if (hint == HINT_NTA) mb_hint_nta(line);
    else (void)*(const volatile char *)line;
}

/* Makes no call, which would spill the caller's vector registers. */
MB_INLINE void queue_step(prefetch_queue *queue) {
    int64_t credit = queue->credit + queue->lines;
    if (credit >= queue->steps) {
        const int64_t steps = queue->steps, hint = queue->hint;
        uintptr_t line = queue->line;
        do {
            if (__builtin_expect(line >= queue->row_end, 0)) {
                if (!queue_next_row(queue)) {
                    credit = queue->lines = 0;
                    break;
                }
                line = queue->line;
            }
            /* A skinny product needs a line every few multiplies, and has no time to loop for each. */
            if (credit >= RUN_LINES * steps && line + (RUN_LINES - 1) * LINE_BYTES < queue->row_end && hint == HINT_T1) {
#pragma GCC unroll 8
                for (int i = 0; i < RUN_LINES; i++) fetch_line(line + i * LINE_BYTES, HINT_T1);
                line += RUN_LINES * LINE_BYTES;
                credit -= RUN_LINES * steps;
                continue;
            }
            fetch_line(line, hint);
            line += LINE_BYTES;
            credit -= steps;
        } while (credit >= steps);
        queue->line = line;
    }
    queue->credit = credit;
}

#endif
