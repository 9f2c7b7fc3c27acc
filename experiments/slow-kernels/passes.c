/* Takes four statistics of a large array in a pass each. The mended form finishes each block in the cache. */
#include <membench.h>

enum { PASSES = 4, BLOCK = 4096 };

static inline uint64_t count_above(const uint32_t *x, int64_t count) {
    uint64_t all = 0;
    for (uint32_t pass = 0; pass < PASSES; pass++) {
        uint32_t above = 0;
        for (int64_t i = 0; i < count; i++) above += x[i] > 20 * pass;
        all += above;
        MB_COMPILER_BARRIER();
    }
    return all;
}

MB_KERNEL(slow) { return count_above(MB_BUFFER(x), MB_COUNT(x, uint32_t)); }

MB_KERNEL(mended) {
    const uint32_t *x = MB_BUFFER(x);
    uint64_t all = 0;
    for (int64_t i = 0; i < MB_COUNT(x, uint32_t); i += BLOCK) all += count_above(x + i, BLOCK);
    return all;
}
