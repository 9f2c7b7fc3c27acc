/* old.c without its branch: every number is stored, and only those that are kept advance the count. */
#include <membench.h>

MB_KERNEL(filter) {
    const uint32_t *x = MB_BUFFER(x);
    uint32_t *kept = MB_BUFFER(kept);
    int64_t n = MB_COUNT(x, uint32_t), count = 0;
    for (int64_t i = 0; i < n; i++) {
        uint32_t number = x[i];
        kept[count] = number;
        count += number > 50;
    }
    if (count < n) kept[count] = 0; /* a rejected number may have stayed there */
    return count;
}
