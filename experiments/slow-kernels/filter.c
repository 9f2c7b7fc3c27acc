/* Keeps the larger half of random numbers. The mended form stores each and advances by the condition. */
#include <membench.h>

MB_KERNEL(slow) {
    const uint32_t *x = MB_BUFFER(x);
    uint32_t *kept = MB_BUFFER(kept), count = 0;
    for (int64_t i = 0; i < MB_COUNT(x, uint32_t); i++)
        if (x[i] > 50) kept[count++] = x[i];
    return count;
}

MB_KERNEL(mended) {
    const uint32_t *x = MB_BUFFER(x);
    uint32_t *kept = MB_BUFFER(kept), count = 0;
    for (int64_t i = 0; i < MB_COUNT(x, uint32_t); i++) {
        kept[count] = x[i];
        count += x[i] > 50;
    }
    return count;
}
