// Builds a brightness histogram of an image, with a partial count for each thread.
#include <membench.h>

enum { BINS = 256 };

static inline uint64_t tally(const mb_args *args, int bin_step, int thread_step) {
    const uint8_t *pixels = MB_BUFFER(pixels);
    uint32_t *mine = (uint32_t *)MB_BUFFER(counts) + MB_THREAD * thread_step;
    int64_t share = MB_COUNT(pixels, uint8_t) / MB_THREADS;
    pixels += MB_THREAD * share;
    for (int64_t i = 0; i < share; i++) mine[pixels[i] * bin_step]++;
    return 0;
}

// counts[bin][thread]
MB_KERNEL(slow) { return tally(args, MB_THREADS, 1); }

// counts[thread][bin], with a page for each thread.
MB_KERNEL(mended) { return tally(args, 1, 4 * BINS); }
