/* Two workers build the luma histogram of an RGBA image, each with its own counters so that no lock is needed. */
#include <membench.h>

enum { BINS = 256, WORKERS = 2 };

static inline void count(const mb_args *args, uint32_t *counters, int step) {
    const uint8_t *pixels = MB_BUFFER(image);
    int64_t share = MB_BYTES(image) / 4 / MB_THREADS, first = MB_THREAD * share;
    for (int64_t i = first; i < first + share; i++) {
        const uint8_t *p = pixels + 4 * i;
        counters[((77 * p[0] + 150 * p[1] + 29 * p[2]) >> 8) * step]++;
    }
}

MB_KERNEL(slow) {
    uint32_t(*counts)[WORKERS] = MB_BUFFER(counts);
    count(args, &counts[0][MB_THREAD], WORKERS);
    return 0;
}

/* A page for each worker, so that no line has two writers. */
MB_KERNEL(mended) {
    uint32_t(*counts)[4 * BINS] = MB_BUFFER(counts);
    count(args, counts[MB_THREAD], 1);
    return 0;
}
