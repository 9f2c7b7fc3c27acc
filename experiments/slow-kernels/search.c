/* Binary search of a small sorted table. The mended form computes each step in place of branching. */
#include <membench.h>

enum { ENTRIES = 1024 };
static uint32_t table[ENTRIES];

__attribute__((constructor)) static void fill(void) {
    for (uint32_t i = 0; i < ENTRIES; i++) table[i] = 64 * i;
}

MB_KERNEL(slow) {
    const uint32_t *keys = MB_BUFFER(keys);
    uint64_t total = 0;
    for (int64_t i = 0; i < MB_COUNT(keys, uint32_t); i++) {
        uint32_t at = 0;
        for (uint32_t step = ENTRIES / 2; step; step /= 2)
            if (table[at + step] <= keys[i]) {
                at += step;
                MB_COMPILER_BARRIER(); /* keeps the branch, whatever the compiler prefers */
            }
        total += at;
    }
    return total;
}

MB_KERNEL(mended) {
    const uint32_t *keys = MB_BUFFER(keys);
    uint64_t total = 0;
    for (int64_t i = 0; i < MB_COUNT(keys, uint32_t); i++) {
        uint32_t at = 0;
        for (uint32_t step = ENTRIES / 2; step; step /= 2) at += step & -(uint32_t)(table[at + step] <= keys[i]);
        total += at;
    }
    return total;
}
