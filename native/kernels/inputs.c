/* The contents of a user's buffers, renewed before a sample. */
#include <stdatomic.h>
#include <string.h>

#include "kernel.h"

/* Copies n[0] bytes from p[1] to p[0]. */
MB_PORTABLE_KERNEL(restore) {
    memcpy(args->p[0], args->p[1], (size_t)args->n[0]);
    return 0;
}

/* Folds a 128-bit product, as the wyrand generator does. */
MB_INLINE uint64_t next_random(uint64_t *state) {
    *state += 0x9E3779B97F4A7C15u;
    __uint128_t product = (__uint128_t)*state * (*state ^ 0xD6E8FEB86659FD93u);
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

MB_INLINE void draw(char *memory, int64_t bytes, size_t width, const uint64_t range[3], uint64_t state) {
    const uint64_t least = range[0], span = range[1], knee = range[2];
    for (const char *end = memory + bytes; memory + width <= end; memory += width) {
        uint64_t drawn = next_random(&state);
        if (span) drawn = (uint64_t)((__uint128_t)drawn * span >> 64);
        uint64_t element = least + drawn + (drawn < knee ? drawn : knee);
        memcpy(memory, &element, width); /* little-endian */
    }
}

/* Fills memory with elements of `width` bytes. `range` is {least, span, knee}: each element is `least` plus
 * a number below `span` (0 for 2^64), whose part below `knee` counts twice. That draws floating-point
 * numbers evenly on both sides of 1, below which their bit patterns are twice as dense. */
MB_EXPORT void mb_fill_random(char *memory, int64_t bytes, int64_t width, const uint64_t range[3], uint64_t seed) {
    uint64_t state = next_random(&seed);
    switch (width) {
    case 1: draw(memory, bytes, 1, range, state); break;
    case 2: draw(memory, bytes, 2, range, state); break;
    case 4: draw(memory, bytes, 4, range, state); break;
    default: draw(memory, bytes, 8, range, state);
    }
}

/* Fills n[0] bytes at p[0] with other elements in every call: n[1] is their width, n[2..4] their range. */
MB_PORTABLE_KERNEL(refresh) {
    static atomic_uint_fast64_t seed = MB_POINTERS; /* past the seeds of the first contents */
    mb_fill_random(args->p[0], args->n[0], args->n[1], (const uint64_t *)&args->n[2], seed++);
    return 0;
}
