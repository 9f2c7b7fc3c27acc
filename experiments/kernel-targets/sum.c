/* Sums a buffer PASSES times, so that two builds differ in their work by a known factor. */
#include <membench.h>

#ifndef PASSES
#define PASSES 50
#endif

MB_KERNEL(sum) {
    const uint64_t *x = MB_BUFFER(x);
    volatile uint64_t last = 0;
    for (volatile int pass = 0; pass < PASSES; pass++) {
        uint64_t total = 0;
        for (int64_t i = 0; i < MB_COUNT(x, uint64_t); i++) total += x[i];
        last = total;
        MB_COMPILER_BARRIER();
    }
    return last;
}
