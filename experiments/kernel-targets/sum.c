/* Sums PARTS of a buffer's 51 parts, so that two builds differ in their work by a known factor. */
#include <membench.h>

#ifndef PARTS
#define PARTS 50
#endif

MB_KERNEL(sum) {
    const uint64_t *x = MB_BUFFER(x);
    static volatile int64_t parts = PARTS; /* so that both builds have the same code */
    static volatile uint64_t last;
    const int64_t count = MB_COUNT(x, uint64_t) / 51 * parts;
    for (int64_t pass = 0; pass < MB_PARAMETER(passes); pass++) {
        uint64_t total = 0;
        for (int64_t i = 0; i < count; i++) total += x[i];
        last = total;
        MB_COMPILER_BARRIER();
    }
    return x[0];
}
