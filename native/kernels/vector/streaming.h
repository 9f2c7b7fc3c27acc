/* What the streaming operations do to one line of doubles. suite/hierarchy/common/streaming.py mirrors it. */
#ifndef MB_STREAMING_H
#define MB_STREAMING_H

#include <stdbool.h>

#include "arch/vector.h"
#include "kernel.h"

enum { LINE_BYTES = 64, VECS_PER_LINE = LINE_BYTES / VEC_BYTES, SUMS = 4 };
enum { NEAR_BYTES = 512, FAR_BYTES = 2048, ALIAS_BYTES = 4096 };

#define SCALAR 3.0

typedef enum {
    LOAD,   /* loads a and discards it */
    READ,   /* folds a into a checksum */
    WRITE,  /* a = s */
    UPDATE, /* a = a + s */
    COPY,   /* a = b */
    SCALE,  /* a = s * b */
    ADD,    /* a = b + c */
    TRIAD,  /* a = b + s * c */
    TRIAD_UNFUSED,
} operation;

typedef struct {
    char *a;
    const char *b, *c;
} arrays;

typedef struct {
    vec scalar;
    vec_words sums[SUMS];
} registers;

MB_INLINE int sources(operation op) { return (op >= COPY) + (op >= ADD); }

MB_INLINE int64_t whole_lines(int64_t bytes) { return bytes > 0 ? bytes - bytes % LINE_BYTES : 0; }

/* The length of each of `streams` equal stretches of an array: a multiple of `grain`, which may leave a rest. */
MB_INLINE int64_t stream_length(int64_t bytes, int streams, int64_t grain) {
    int64_t length = bytes / streams, stagger = ALIAS_BYTES / streams;
    /* Streams a multiple of 4 KiB apart would compete for one L1 set and alias in the store buffer. */
    if (streams > 1 && length >= 4 * ALIAS_BYTES) return length - (length - stagger) % ALIAS_BYTES;
    return length - length % grain;
}

MB_INLINE registers fresh_registers(void) { return (registers){.scalar = vec_opaque(vec_splat(SCALAR))}; }

/* Each array keeps a pointer of its own: Intel cores split an indexed access into more micro-ops. */
MB_INLINE arrays advance(operation op, arrays at, int64_t bytes) {
    at.a += bytes;
    if (sources(op) > 0) at.b += bytes;
    if (sources(op) > 1) at.c += bytes;
    __asm__("" : "+r"(at.a));
    if (sources(op) > 0) __asm__("" : "+r"(at.b));
    if (sources(op) > 1) __asm__("" : "+r"(at.c));
    return at;
}

MB_INLINE vec compute(operation op, arrays at, int64_t offset, vec scalar) {
    switch (op) {
    case WRITE: return scalar;
    case UPDATE: return vec_load(at.a + offset) + scalar;
    case COPY: return vec_opaque(vec_load(at.b + offset));
    case SCALE: return scalar * vec_load(at.b + offset);
    case ADD: return vec_load(at.b + offset) + vec_load(at.c + offset);
    case TRIAD_UNFUSED: return vec_load(at.b + offset) + vec_opaque(scalar * vec_load(at.c + offset));
    default: return vec_load(at.b + offset) + scalar * vec_load(at.c + offset);
    }
}

/* `turn` counts the lines of an unrolled iteration, and spreads them over the checksums. */
MB_INLINE void move_line(operation op, bool stream, arrays at, int64_t offset, int turn, registers *held) {
#pragma GCC unroll 4
    for (int v = 0; v < VECS_PER_LINE; v++, offset += VEC_BYTES) {
        if (op == LOAD) vec_opaque(vec_load(at.a + offset));
        else if (op == READ) held->sums[(turn * VECS_PER_LINE + v) / 2 % SUMS] ^= (vec_words)vec_load(at.a + offset);
        else if (stream) vec_stream(at.a + offset, compute(op, at, offset, held->scalar));
        else vec_store(at.a + offset, compute(op, at, offset, held->scalar));
        MB_COMPILER_BARRIER(); /* ascending order, which the hardware prefetchers follow */
    }
}

MB_INLINE uint64_t fold_words(vec_words words) {
    uint64_t folded = 0;
    for (int i = 0; i < VEC_BYTES / 8; i++) folded ^= words[i];
    return folded;
}

MB_INLINE uint64_t checksum(const registers *held) {
    return fold_words(held->sums[0] ^ held->sums[1] ^ held->sums[2] ^ held->sums[3]);
}

#endif
