/* Checked copies between a matrix, in any layout, and the forms that the microkernels take.
 * What lies beyond an edge reads as zero, and is neither read nor written. */
#ifndef MB_GEMM_STAGING_H
#define MB_GEMM_STAGING_H

#include "tile.h"

typedef element elements __attribute__((vector_size(LANES * sizeof(element)), aligned(1)));

static __attribute__((noinline)) words load_edge(const char *from, int64_t offset, int64_t bytes) {
    words value = {0};
    if (bytes > 0) memcpy(&value, from + offset, bytes);
    return value;
}

MB_INLINE words load_checked(const char *from, int64_t offset, int64_t bytes) {
    return bytes >= VECTOR_BYTES ? load_words(from + offset) : load_edge(from, offset, bytes);
}

/* LANES words of one strip. */
MB_INLINE words along_strip(const panel *from, int64_t strip, int64_t word) {
    int64_t bytes = strip < from->strips ? from->k * ELEMENT_BYTES - word * WORD_BYTES : 0;
    return load_checked(from->first, strip * from->stride + word * WORD_BYTES, bytes);
}

MB_INLINE words widen(const elements *narrow) {
#if defined(LANES_X86) && !defined(GEMM_FP32) /* GCC converts these in several steps */
    words wide;
    if (ELEMENT_BYTES == 1) __asm__("vpmovzxbd %1, %0" : "=v"(wide) : "m"(*narrow));
    else __asm__("vpmovzxwd %1, %0" : "=v"(wide) : "m"(*narrow));
    return wide;
#else
    return __builtin_convertvector(*narrow, words);
#endif
}

/* One word of LANES strips. */
MB_INLINE words across_strips(const panel *from, int64_t strip, int64_t word) {
    const int64_t strips = from->strips - strip;
    if (from->order == BY_WORD)
        return load_checked(from->first, word * from->stride + strip * WORD_BYTES,
                            word * PER_WORD < from->k ? strips * WORD_BYTES : 0);
    words gathered = {0};
    UNROLLED for (int64_t i = 0; i < PER_WORD; i++) {
        const int64_t k = word * PER_WORD + i, offset = k * from->stride + strip * ELEMENT_BYTES;
        if (k >= from->k) break;
        words edge;
        if (strips < LANES) edge = load_edge(from->first, offset, strips * ELEMENT_BYTES);
        const void *narrow = strips < LANES ? (const char *)&edge : from->first + offset;
        gathered |= widen(narrow) << (uint32_t)(8 * ELEMENT_BYTES * i);
    }
    return gathered;
}

MB_INLINE void put_a(char *staged, int64_t row, int64_t word, words value) {
    char *to = staged + (uint64_t)word / CHUNK_WORDS * STAGED_CHUNK_BYTES + row * CHUNK_BYTES +
               (uint64_t)word % CHUNK_WORDS * WORD_BYTES;
    UNROLLED for (int part = 0; part < PARTS; part++)
        store_words(to + part * STAGED_PART_BYTES, unpack(value, part));
}

/* The A of one row of tiles. */
static void stage_a(const panel from, int64_t first_row, int64_t rows, int64_t depth, char *staged) {
    if (from.order == BY_STRIP) {
        const int64_t whole_chunks = from.k * ELEMENT_BYTES / CHUNK_BYTES;
        const int64_t whole_rows = least(rows, from.strips - first_row);
        for (int64_t row = 0; row < rows; row++) {
            int64_t chunk = 0;
            if (row < whole_rows)
                for (const char *strip = from.first + (first_row + row) * from.stride; chunk < whole_chunks;
                     chunk++)
                    UNROLLED for (int word = 0; word < CHUNK_WORDS; word += LANES)
                        put_a(staged + chunk * STAGED_CHUNK_BYTES, row, word,
                              load_words(strip + chunk * CHUNK_BYTES + word * WORD_BYTES));
            for (int64_t word = chunk * CHUNK_WORDS; word < depth; word += LANES)
                put_a(staged, row, word, along_strip(&from, first_row + row, word));
        }
        return;
    }
    for (int64_t word = 0; word < depth; word += LANES)
        for (int64_t row = 0; row < rows; row += LANES) {
            words square[LANES];
            for (int i = 0; i < LANES; i++) square[i] = across_strips(&from, first_row + row, word + i);
            transpose(square);
            for (int i = 0; i < least(LANES, rows - row); i++) put_a(staged, row + i, word, square[i]);
        }
}

MB_INLINE void put_b(char *staged, int64_t depth, uint64_t column, int64_t word, words value) {
    store_words(staged + (column / CHUNK_WORDS * depth + word) * CHUNK_BYTES +
                    column % CHUNK_WORDS * WORD_BYTES,
                value);
}

/* A whole K-block of B, as in the PANELS layout. Both loops read in the order of the source. */
static void stage_b(const panel from, int64_t depth, char *staged) {
    const int64_t columns = round_up(from.strips, TILE_COLUMNS);
    if (from.order != BY_STRIP) {
        for (int64_t first = 0; first < depth; first += STEP_WORDS)
            for (int64_t column = 0; column < columns; column += LANES)
                for (int64_t word = first; word < first + STEP_WORDS; word++)
                    put_b(staged, depth, column, word, across_strips(&from, column, word));
        return;
    }
    for (int64_t column = 0; column < columns; column += LANES)
        for (int64_t word = 0; word < depth; word += LANES) {
            words square[LANES];
            for (int i = 0; i < LANES; i++) square[i] = along_strip(&from, column + i, word);
            transpose(square);
            for (int i = 0; i < LANES; i++) put_b(staged, depth, column, word + i, square[i]);
        }
}

/* A finished tile that the microkernel cannot store itself: one at an edge, or of a column-major C. */
static void store_checked(const char *tile, int64_t rows, int64_t columns, char *to, int64_t stride,
                          int64_t layout) {
    if (layout == ROW_MAJOR) {
        for (int64_t row = 0; row < rows; row++)
            memcpy(to + row * stride, tile + row * TILE_ROW_BYTES, columns * WORD_BYTES);
        return;
    }
    for (int64_t column = 0; column < columns; column += LANES)
        for (int64_t row = 0; row < rows; row += LANES) {
            const int64_t height = least(LANES, rows - row);
            words square[LANES] = {0};
            for (int i = 0; i < height; i++)
                square[i] = load_words(tile + (row + i) * TILE_ROW_BYTES + column * WORD_BYTES);
            transpose(square);
            for (int i = 0; i < least(LANES, columns - column); i++)
                memcpy(to + (column + i) * stride + row * WORD_BYTES, &square[i], height * WORD_BYTES);
        }
}

#endif
