/* Fills and checks arrays of doubles in arithmetic progression. Every streaming operation maps such
 * ramps to another, so one check serves them all.
 *
 * p[0] is the array, n[0] its bytes, n[1] and n[2] the bits of its first value and of its step. */
#include <string.h>

#include "kernels/vector/streaming.h"

/* An Intel server core gets much more from memory with several streams than with one. */
enum { LANES = VEC_BYTES / 8, STREAMS = 8 };

MB_INLINE double as_double(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* Covers `streams` stretches of `length` bytes from `offset`. Returns the XOR of the words that it wrote, or
 * the bits in which the words that it read were wrong. */
MB_INLINE vec_words cover(const mb_args *args, bool fill, int64_t offset, int streams, int64_t length) {
    const double first = as_double(args->n[1]), step = as_double(args->n[2]);
    const vec stride = vec_splat(LANES * step);
    vec values[STREAMS];
    vec_words found = {0};
    for (int s = 0; s < streams; s++)
        for (int lane = 0; lane < LANES; lane++) values[s][lane] = first + ((offset + s * length) / 8 + lane) * step;
    for (char *line = (char *)args->p[0] + offset, *end = line + length; line != end; line += LINE_BYTES) {
#pragma GCC unroll 8
        for (int s = 0; s < streams; s++) {
            char *at = line + s * length;
            __builtin_prefetch(at + NEAR_BYTES);
#pragma GCC unroll 4
            for (int v = 0; v < VECS_PER_LINE; v++, at += VEC_BYTES, values[s] += stride) {
                if (fill) vec_store(at, values[s]), found ^= (vec_words)values[s];
                else found |= (vec_words)vec_load(at) ^ (vec_words)values[s];
            }
        }
    }
    return found;
}

MB_INLINE uint64_t ramp(const mb_args *args, bool fill) {
    const int64_t bytes = whole_lines(args->n[0]), length = stream_length(bytes, STREAMS, LINE_BYTES);
    const vec_words most = cover(args, fill, 0, STREAMS, length);
    const vec_words rest = cover(args, fill, STREAMS * length, 1, bytes - STREAMS * length);
    const vec_words found = fill ? most ^ rest : most | rest;
    if (fill) return fold_words(found);
    uint64_t differs = 0;
    for (int lane = 0; lane < LANES; lane++) differs |= found[lane];
    return differs != 0;
}

/* Returns the XOR of the words, which is what `bandwidth_read` must find. */
MB_ISA_KERNEL(ramp_fill) { return ramp(args, true); }

/* Returns 1 if any word differs. */
MB_ISA_KERNEL(ramp_check) { return ramp(args, false); }

/* The same, for a ramp whose first value is whatever the array starts with. */
MB_ISA_KERNEL(ramp_check_shifted) {
    mb_args shifted = *args;
    if (whole_lines(args->n[0])) memcpy(&shifted.n[1], args->p[0], sizeof shifted.n[1]);
    return ramp(&shifted, false);
}
