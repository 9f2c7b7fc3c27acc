/* The streaming kernels: one loop, instantiated for each operation and shape.
 *
 * p[0] is the array written (or read, by `read`), p[1] and p[2] the sources; all are aligned to a line.
 * n[0] is the bytes of each array, rounded down to whole lines; n[1] the passes over them. */
#include "kernels/vector/streaming.h"

typedef struct {
    int streams; /* equal stretches of each array that advance together */
    int lines;   /* of each stream in one iteration */
    enum { NO_PREFETCH, FIRST_ARRAY_FAR, NEAR, FAR, THROUGH_L2 } prefetch;
} shape;

/* Sixteen vectors an iteration make the loop's own cost small, which counts in L1. Further out, a Zen 5's
 * prefetchers follow a short iteration better. */
#define LONG_RUN (16 / VECS_PER_LINE)
#define SHAPE_plain ((shape){1, 4, NO_PREFETCH})
#define SHAPE_long ((shape){1, LONG_RUN, NO_PREFETCH})
#define SHAPE_unfused SHAPE_long
#define SHAPE_ahead ((shape){1, LONG_RUN / 2, FIRST_ARRAY_FAR})
#define SHAPE_far ((shape){1, LONG_RUN / 2, FAR})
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

MB_INLINE void pass(operation op, bool stream, shape form, arrays at, int64_t bytes, registers *held) {
    int64_t length = stream_length(bytes, form.streams, form.lines * LINE_BYTES);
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
#define SHAPES(name, op, stream) KERNEL(name, op, stream, plain) KERNEL(name, op, stream, x4)
#define CACHED(name, op) \
    SHAPES(name, op, false) KERNEL(name, op, false, long) KERNEL(name, op, false, ahead) \
    KERNEL(name, op, false, x4_l1) KERNEL(name, op, false, x4_l2) KERNEL(name, op, false, x8_l1)
#define WITH_SOURCES(name, op) \
    CACHED(name, op) KERNEL(name, op, false, far) SHAPES(name##_stream, op, true) \
    KERNEL(name##_stream, op, true, far) KERNEL(name##_stream, op, true, x4_far) KERNEL(name##_stream, op, true, x4_l2)

CACHED(read, READ)
CACHED(update, UPDATE)
CACHED(write, WRITE)
SHAPES(write_stream, WRITE, true)
WITH_SOURCES(copy, COPY)
WITH_SOURCES(scale, SCALE)
WITH_SOURCES(add, ADD)
WITH_SOURCES(triad, TRIAD)
/* From L1, a Zen 3 is a third faster with a multiply and an add than with one FMA. */
KERNEL(triad, TRIAD_UNFUSED, false, unfused)
