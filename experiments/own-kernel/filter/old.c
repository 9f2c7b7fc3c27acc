/* Keeps the numbers above 50, and returns how many there are. */
#include <membench.h>

MB_KERNEL(filter) {
    const uint32_t *x = MB_BUFFER(x);
    uint32_t *kept = MB_BUFFER(kept);
    int64_t n = MB_COUNT(x, uint32_t), count = 0;
    for (int64_t i = 0; i < n; i++)
        if (x[i] > 50) kept[count++] = x[i];
    return count;
}
