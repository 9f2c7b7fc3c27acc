/* Fills and checks arrays of doubles in arithmetic progression. Every streaming operation maps such
 * ramps to another, so one check serves them all.
 *
 * p[0] is the array, n[0] its bytes, n[1] and n[2] the bits of its first value and of its step. */
#include <string.h>

#include "kernels/vector/streaming.h"

enum { LANES = VEC_BYTES / 8, AHEAD_BYTES = 2048 };

MB_INLINE double as_double(int64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

MB_INLINE uint64_t ramp(const mb_args *args, bool fill) {
    char *at = args->p[0];
    const char *end = at + whole_lines(args->n[0]);
    double step = as_double(args->n[2]);
    vec value = vec_splat(as_double(args->n[1])), stride = vec_splat(LANES * step);
    vec_words found = {0};
    for (int lane = 0; lane < LANES; lane++) value[lane] += lane * step;
    for (; at != end; at += VEC_BYTES, value += stride) {
        __builtin_prefetch(at + AHEAD_BYTES);
        if (fill) vec_store(at, value), found ^= (vec_words)value;
        else found |= (vec_words)vec_load(at) ^ (vec_words)value;
    }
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
