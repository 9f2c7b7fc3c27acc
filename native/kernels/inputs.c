/* The contents of a user's buffers, renewed before a call. */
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

/* A number in a format with so many bits of fraction, cut towards zero. */
MB_INLINE uint64_t narrowed(double number, int bits, int fraction_bits) {
    uint64_t wide;
    memcpy(&wide, &number, sizeof wide);
    if (bits == 64) return wide;
    const int64_t lost_bias = 1024 - (INT64_C(1) << (bits - fraction_bits - 2));
    int64_t magnitude = (int64_t)(wide << 1 >> (53 - fraction_bits)) - (lost_bias << fraction_bits);
    const int64_t exponent = magnitude >> fraction_bits, one = INT64_C(1) << fraction_bits;
    if (exponent < 1) /* subnormal */
        magnitude = exponent < -fraction_bits ? 0 : (one | (magnitude & (one - 1))) >> (1 - exponent);
    return wide >> 63 << (bits - 1) | (uint64_t)magnitude;
}

MB_INLINE void draw(char *memory, int64_t bytes, size_t width, int fraction_bits, const int64_t range[2],
                    uint64_t state) {
    const uint64_t least = (uint64_t)range[0], span = (uint64_t)range[1];
    double real[2];
    memcpy(real, range, sizeof real);
    for (const char *end = memory + bytes; memory + width <= end; memory += width) {
        uint64_t element = next_random(&state);
        if (fraction_bits)
            element = narrowed(real[0] + real[1] * (0x1p-53 * (int64_t)(element >> 11)), 8 * (int)width, fraction_bits);
        else
            element = least + (span ? (uint64_t)((__uint128_t)element * span >> 64) : element);
        memcpy(memory, &element, width); /* little-endian */
    }
}

/* Fills memory with evenly drawn elements. `kind` is their width in bytes, their bits of fraction (0 for
 * integers), the least one, and the span: the last two as doubles, or as integers with 0 for 2^64. */
MB_EXPORT void mb_fill_random(char *memory, int64_t bytes, const int64_t kind[4], uint64_t seed) {
    const uint64_t state = next_random(&seed);
    const int64_t *range = &kind[2];
    switch (kind[1] ? kind[1] : -kind[0]) {
    case -1: draw(memory, bytes, 1, 0, range, state); break;
    case -2: draw(memory, bytes, 2, 0, range, state); break;
    case -4: draw(memory, bytes, 4, 0, range, state); break;
    case -8: draw(memory, bytes, 8, 0, range, state); break;
    case 7: draw(memory, bytes, 2, 7, range, state); break;
    case 10: draw(memory, bytes, 2, 10, range, state); break;
    case 23: draw(memory, bytes, 4, 23, range, state); break;
    default: draw(memory, bytes, 8, 52, range, state);
    }
}

/* Fills n[0] bytes at p[0] with elements of the kind n[1..4], which no call in any process has had. */
MB_PORTABLE_KERNEL(refresh) {
    static _Thread_local uint64_t calls;
    mb_fill_random(args->p[0], args->n[0], &args->n[1], mb_ticks() + (++calls << 40) + (uintptr_t)args->p[0]);
    return 0;
}

/* Tells contents apart, also where they are the same words in another order. */
MB_EXPORT uint64_t mb_digest(const char *memory, int64_t bytes) {
    uint64_t digest = 0, word, place = 0;
    for (int64_t at = 0; at < bytes; at += sizeof word) {
        word = 0;
        if (bytes - at >= (int64_t)sizeof word) memcpy(&word, memory + at, sizeof word);
        else memcpy(&word, memory + at, (size_t)(bytes - at));
        word ^= place += 0xD6E8FEB86659FD93u;
        digest += next_random(&word);
    }
    return digest;
}
