/* The streaming kernels: one loop, instantiated for each operation and shape.
 *
 * p[0] is the array written (or read, by `read`), p[1] and p[2] the sources; all are aligned to a line.
 * n[0] is the bytes of each array, rounded down to whole lines; n[1] the passes over them. */
#include "kernels/vector/streaming.h"

enum { NEAR_BYTES = 512, FAR_BYTES = 2048, ALIAS_BYTES = 4096 };

typedef struct {
    int streams; /* equal stretches of each array that advance together */
    int lines;   /* of each stream in one iteration */
    enum { NO_PREFETCH, FIRST_ARRAY_FAR, NEAR, FAR, THROUGH_L2 } prefetch;
} shape;

/* Sixteen vectors an iteration: few enough for any loop buffer, and the loop's own cost is small. */
#define LONG_RUN (16 / VECS_PER_LINE)
#define SHAPE_plain ((shape){1, LONG_RUN, NO_PREFETCH})
#define SHAPE_unfused SHAPE_plain
#define SHAPE_ahead ((shape){1, LONG_RUN / 2, FIRST_ARRAY_FAR})
#define SHAPE_x4 ((shape){4, 2, NO_PREFETCH})
#define SHAPE_x4_l1 ((shape){4, 2, NEAR})
#define SHAPE_x4_far ((shape){4, 2, FAR})
#define SHAPE_x4_l2 ((shape){4, 2, THROUGH_L2})
#define SHAPE_x8_l1 ((shape){8, 1, NEAR})
#define SHAPE_line ((shape){1, 1, NO_PREFETCH})

MB_INLINE void prefetch_array(const char *at, shape form, bool written) {
    if (form.prefetch == THROUGH_L2) __builtin_prefetch(at + FAR_BYTES, 0, 2);
    at += form.prefetch == FIRST_ARRAY_FAR || form.prefetch == FAR ? FAR_BYTES : NEAR_BYTES;
    if (written) __builtin_prefetch(at, 1, 3);
    else __builtin_prefetch(at, 0, 3);
}

MB_INLINE void prefetch_line(operation op, bool stream, shape form, arrays at, int64_t offset) {
    if (form.prefetch == NO_PREFETCH) return;
    if (!stream) prefetch_array(at.a + offset, form, op > READ);
    if (form.prefetch == FIRST_ARRAY_FAR) return;
    if (sources(op) > 0) prefetch_array(at.b + offset, form, false);
    if (sources(op) > 1) prefetch_array(at.c + offset, form, false);
}

/* Covers `form.streams` stretches of `length` bytes, and returns the arrays just past them. */
MB_INLINE arrays sweep(operation op, bool stream, shape form, arrays at, int64_t length, registers *held) {
    for (const char *end = at.a + length; at.a != end; at = advance(op, at, form.lines * LINE_BYTES)) {
#pragma GCC unroll 8
        for (int s = 0; s < form.streams; s++) {
#pragma GCC unroll 16
            for (int line = 0; line < form.lines; line++) {
                int64_t offset = s * length + line * LINE_BYTES;
                prefetch_line(op, stream, form, at, offset);
                move_line(op, stream, at, offset, s * form.lines + line, held);
            }
        }
    }
    return advance(op, at, (form.streams - 1) * length);
}

MB_INLINE int64_t stream_length(shape form, int64_t bytes) {
    int64_t length = bytes / form.streams, stagger = ALIAS_BYTES / form.streams;
    /* Streams a multiple of 4 KiB apart would compete for one L1 set and alias in the store buffer. */
    if (form.streams > 1 && length >= 4 * ALIAS_BYTES) return length - (length - stagger) % ALIAS_BYTES;
    return length - length % (form.lines * LINE_BYTES);
}

MB_INLINE void pass(operation op, bool stream, shape form, arrays at, int64_t bytes, registers *held) {
    int64_t length = stream_length(form, bytes);
    at = sweep(op, stream, form, at, length, held);
    sweep(op, stream, SHAPE_line, at, bytes - form.streams * length, held);
    MB_COMPILER_BARRIER();
}

/* `read` returns the XOR of the array's words. Only its last pass computes that: the others are bare
 * loads, because even one XOR for two loads slows L1 by a tenth on a core that is shared. */
MB_INLINE uint64_t passes(operation op, bool stream, shape form, const mb_args *args) {
    arrays at = {args->p[0], args->p[1], args->p[2]};
    int64_t bytes = whole_lines(args->n[0]), count = args->n[1];
    registers held = fresh_registers();
    for (int64_t i = op == READ; i < count; i++) pass(op == READ ? LOAD : op, stream, form, at, bytes, &held);
    if (op == READ) pass(READ, false, form, at, bytes, &held);
    if (stream) mb_fence();
    return op == READ ? checksum(&held) : 0;
}

#define KERNEL(name, op, stream, form) \
    MB_ISA_KERNEL(bandwidth_##name##_##form) { return passes(op, stream, SHAPE_##form, args); }
#define SHAPES(name, op, stream) KERNEL(name, op, stream, plain) KERNEL(name, op, stream, x4) KERNEL(name, op, stream, x4_l2)
#define CACHED(name, op) \
    SHAPES(name, op, false) KERNEL(name, op, false, x4_l1) KERNEL(name, op, false, x8_l1) KERNEL(name, op, false, ahead)
#define BOTH_WAYS(name, op) CACHED(name, op) SHAPES(name##_stream, op, true)
#define WITH_SOURCES(name, op) BOTH_WAYS(name, op) KERNEL(name##_stream, op, true, x4_far)

CACHED(read, READ)
CACHED(update, UPDATE)
BOTH_WAYS(write, WRITE)
WITH_SOURCES(copy, COPY)
WITH_SOURCES(scale, SCALE)
WITH_SOURCES(add, ADD)
WITH_SOURCES(triad, TRIAD)
/* From L1, a Zen 3 is a third faster with a multiply and an add than with one FMA. */
KERNEL(triad, TRIAD_UNFUSED, false, unfused)
