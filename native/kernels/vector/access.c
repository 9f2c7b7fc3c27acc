/* Loads and stores over a buffer, over rows, and tile by tile. */
#include <stdbool.h>
#include <string.h>

#include "arch/vector.h"
#include "kernel.h"

#define UNROLL 4
#define PREFETCH_STEP 64   /* no CPU that we run on has a shorter line */
#define PREFETCH_AHEAD 1024 /* where a buffer has no rows of its own */

typedef enum { PLAIN, STREAM, PREFETCH_NTA, PREFETCH_WRITE } store_kind;

/* The wrapping sum of n[0] bytes at p[0], as 64-bit words and then single bytes. */
MB_ISA_KERNEL(read) {
    const unsigned char *from = args->p[0], *end = from + args->n[0];
    vec_words sums[UNROLL] = {0};
    for (; end - from >= UNROLL * VEC_BYTES; from += UNROLL * VEC_BYTES) {
#pragma GCC unroll 4
        for (int i = 0; i < UNROLL; i++) sums[i] += (vec_words)vec_load(from + i * VEC_BYTES);
    }
    vec_words lanes = sums[0] + sums[1] + sums[2] + sums[3];
    uint64_t sum = 0;
    for (int lane = 0; lane < VEC_BYTES / 8; lane++) sum += lanes[lane];
    for (uint64_t word; end - from >= 8; from += 8) {
        memcpy(&word, from, 8);
        sum += word;
    }
    while (from < end) sum += *from++;
    return sum;
}

MB_INLINE void put(char *to, vec value, bool stream) {
    if (stream) vec_stream(to, value);
    else vec_store(to, value);
}

MB_INLINE char *put_run(char *to, int vectors, vec value, bool stream) {
#pragma GCC unroll 4
    for (int i = 0; i < vectors; i++) {
        put(to + i * VEC_BYTES, value, stream);
        MB_COMPILER_BARRIER(); /* keeps the stores in address order */
    }
    return to + vectors * VEC_BYTES;
}

/* Fills a multiple of 8 bytes, with the widest stores that fit. */
MB_INLINE void fill(char *to, int64_t bytes, vec value, uint64_t word, bool stream) {
    if (stream)
        for (; bytes && (uintptr_t)to % VEC_BYTES; to += 8, bytes -= 8) mb_stream_64(to, word);
    for (int64_t runs = bytes / (UNROLL * VEC_BYTES); runs > 0; runs--) to = put_run(to, UNROLL, value, stream);
    /* No loop for the rest: one of two turns in every row ran at a third of the speed of its stores. */
#pragma GCC unroll 2
    for (int vectors = UNROLL / 2; vectors; vectors /= 2)
        if (bytes & (vectors * VEC_BYTES)) to = put_run(to, vectors, value, stream);
    if (stream) {
        for (bytes %= VEC_BYTES; bytes; to += 8, bytes -= 8) mb_stream_64(to, word);
        return;
    }
#pragma GCC unroll 3
    for (int piece = VEC_BYTES / 2; piece >= 8; piece /= 2)
        if (bytes & piece) {
            memcpy(to, &value, piece);
            to += piece;
        }
}

MB_INLINE void fill_rows(char *to, int64_t rows, int64_t width, int64_t stride, uint64_t word, store_kind kind) {
    const vec value = vec_opaque((vec)((vec_words){0} + word));
#pragma GCC unroll 2
    for (int64_t row = 0; row < rows; row++, to += stride) {
        if (kind >= PREFETCH_NTA && row + 1 < rows)
            for (int64_t offset = 0; offset < width; offset += PREFETCH_STEP) {
                if (kind == PREFETCH_NTA) mb_hint_nta(to + stride + offset);
                else mb_hint_write(to + stride + offset);
            }
        fill(to, width, value, word, kind == STREAM);
    }
}

/* Narrow rows get a loop each: choosing their stores row by row would cost more than the stores. */
MB_INLINE void fill_rows_of_any_width(const mb_args *args, store_kind kind) {
#define WITH_WIDTH(width) fill_rows(args->p[0], args->n[0], width, args->n[2], args->n[3], kind)
#define CASE(width) case width: WITH_WIDTH((width)); break;
#define FOUR_CASES(last) CASE(last - 24) CASE(last - 16) CASE(last - 8) CASE(last)
    switch (args->n[1]) {
        FOUR_CASES(32) FOUR_CASES(64) FOUR_CASES(96) FOUR_CASES(128) CASE(192) CASE(256)
        default: WITH_WIDTH(args->n[1]);
    }
}

MB_INLINE void fill_buffer(char *to, int64_t bytes, uint64_t word, store_kind kind) {
    int64_t rows = kind >= PREFETCH_NTA ? bytes / PREFETCH_AHEAD : 0;
    int64_t done = rows * PREFETCH_AHEAD, whole_words = bytes & ~(int64_t)7;
    fill_rows(to, rows, PREFETCH_AHEAD, PREFETCH_AHEAD, word, kind);
    fill_rows(to + done, 1, whole_words - done, 0, word, kind);
    for (volatile char *byte = to + whole_words; byte < to + bytes; word >>= 8) *byte++ = (char)word;
}

/* write_*: the word n[1] over n[0] bytes at p[0].
 * write_rows_*: the word n[3] over n[0] rows of n[1] bytes, n[2] bytes apart. */
#define WRITE_KERNELS(name, kind)                                                  \
    MB_ISA_KERNEL(write_##name) {                                                  \
        fill_buffer(args->p[0], args->n[0], args->n[1], kind);                     \
        return 0;                                                                  \
    }                                                                              \
    MB_ISA_KERNEL(write_rows_##name) {                                             \
        fill_rows_of_any_width(args, kind);                                        \
        return 0;                                                                  \
    }

WRITE_KERNELS(plain, PLAIN)
WRITE_KERNELS(stream, STREAM)
WRITE_KERNELS(prefetch_nta, PREFETCH_NTA)
WRITE_KERNELS(prefetch_write, PREFETCH_WRITE)

MB_INLINE void copy_element(uint32_t *to, const uint32_t *from, bool stream) {
    if (stream) mb_stream_32(to, *from);
    else *(volatile uint32_t *)to = *from;
}

#define LANES (VEC_BYTES / 4)

MB_INLINE void copy_vectors(uint32_t *to, const uint32_t *from, int64_t vectors, bool stream) {
#pragma GCC unroll 4
    for (int64_t i = 0; i < vectors; i++)
        put((char *)(to + i * LANES), vec_opaque(vec_load(from + i * LANES)), stream);
}

MB_INLINE void copy_elements(uint32_t *to, const uint32_t *from, int64_t count, bool stream) {
    int64_t i = 0;
    for (; stream && i < count && (uintptr_t)(to + i) % VEC_BYTES; i++) copy_element(to + i, from + i, stream);
    copy_vectors(to + i, from + i, (count - i) / LANES, stream);
    for (i += (count - i) / LANES * LANES; i < count; i++) copy_element(to + i, from + i, stream);
}

MB_INLINE void copy_tile(uint32_t *to, const uint32_t *from, int64_t height, int64_t width, int64_t stride,
                         bool stream) {
#define EACH_ROW for (int64_t row = 0; row < height; row++, to += stride, from += width)
    bool aligned = !stream || ((uintptr_t)to % VEC_BYTES == 0 && stride % LANES == 0);
    if (aligned && width == 16) EACH_ROW copy_vectors(to, from, 16 / LANES, stream);
    else if (aligned && width == 32) EACH_ROW copy_vectors(to, from, 32 / LANES, stream);
    else EACH_ROW copy_elements(to, from, width, stream);
}

/* From the tile-ordered p[1] into the n[0] x n[1] matrix p[0], whose rows are n[2] elements
 * apart, in tiles of n[3] x n[4]. Edge tiles are smaller, and as densely packed. */
MB_INLINE void copy_out(const mb_args *args, bool stream) {
    uint32_t *matrix = args->p[0];
    const uint32_t *from = args->p[1];
    const int64_t rows = args->n[0], cols = args->n[1], stride = args->n[2];
    const int64_t tile_rows = args->n[3], tile_cols = args->n[4];
    for (int64_t top = 0; top < rows; top += tile_rows) {
        int64_t height = top + tile_rows < rows ? tile_rows : rows - top;
        for (int64_t left = 0; left < cols; left += tile_cols) {
            int64_t width = left + tile_cols < cols ? tile_cols : cols - left;
            copy_tile(matrix + top * stride + left, from, height, width, stride, stream);
            from += height * width;
        }
    }
}

MB_ISA_KERNEL(copy_out_plain) {
    copy_out(args, false);
    return 0;
}

MB_ISA_KERNEL(copy_out_stream) {
    copy_out(args, true);
    return 0;
}
