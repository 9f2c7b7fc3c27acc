/* A read aligner's backward search in an FM-index. Each line holds four counts and the bitmaps of 96 bases.
 * The index is random, so positions wrap round in place of ending the search. */
#include <membench.h>

struct bucket {
    uint32_t before[4], bases[4][3];
};

enum { LENGTH = 100, BATCH = 32 };

static inline uint32_t extend(const struct bucket *index, uint32_t mask, uint32_t row, unsigned base) {
    const struct bucket *b = index + (row & mask);
    return b->before[base] + row + __builtin_popcount(b->bases[base][0]) + __builtin_popcount(b->bases[base][1]) +
           __builtin_popcount(b->bases[base][2] >> (row >> 27));
}

MB_KERNEL(slow) {
    const struct bucket *index = MB_BUFFER(index);
    const uint8_t *reads = MB_BUFFER(reads);
    uint32_t mask = MB_COUNT(index, struct bucket) - 1;
    uint64_t total = 0;
    for (int64_t r = 0; r < MB_BYTES(reads) / LENGTH; r++) {
        uint32_t row = r * 2654435761u;
        for (int i = LENGTH - 1; i >= 0; i--) row = extend(index, mask, row, reads[r * LENGTH + i] & 3);
        total += row;
    }
    return total;
}

/* Each step needs the one before it, so only different reads can overlap their misses. */
MB_KERNEL(mended) {
    const struct bucket *index = MB_BUFFER(index);
    const uint8_t *reads = MB_BUFFER(reads);
    uint32_t mask = MB_COUNT(index, struct bucket) - 1;
    uint64_t total = 0;
    for (int64_t r = 0; r + BATCH <= MB_BYTES(reads) / LENGTH; r += BATCH) {
        uint32_t rows[BATCH];
        for (int k = 0; k < BATCH; k++) rows[k] = (r + k) * 2654435761u;
        for (int i = LENGTH - 1; i >= 0; i--)
            for (int k = 0; k < BATCH; k++) {
                rows[k] = extend(index, mask, rows[k], reads[(r + k) * LENGTH + i] & 3);
                __builtin_prefetch(index + (rows[k] & mask));
            }
        for (int k = 0; k < BATCH; k++) total += rows[k];
    }
    return total;
}
