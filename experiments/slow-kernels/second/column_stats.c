// Finds the sum, least and greatest value of a large column.
#include <membench.h>

MB_KERNEL(slow) {
    const uint32_t *value = MB_BUFFER(value);
    int64_t n = MB_COUNT(value, uint32_t);
    uint32_t sum = 0, least = UINT32_MAX, greatest = 0;
    for (int64_t i = 0; i < n; i++) sum += value[i];
    for (int64_t i = 0; i < n; i++) least = value[i] < least ? value[i] : least;
    for (int64_t i = 0; i < n; i++) greatest = value[i] > greatest ? value[i] : greatest;
    return (uint64_t)sum + least + greatest;
}

// One pass instead of three.
MB_KERNEL(mended) {
    const uint32_t *value = MB_BUFFER(value);
    int64_t n = MB_COUNT(value, uint32_t);
    uint32_t sum = 0, least = UINT32_MAX, greatest = 0;
    for (int64_t i = 0; i < n; i++) {
        sum += value[i];
        least = value[i] < least ? value[i] : least;
        greatest = value[i] > greatest ? value[i] : greatest;
    }
    return (uint64_t)sum + least + greatest;
}
