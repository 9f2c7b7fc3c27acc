// Intersects two gap-coded posting lists of a search index.
#include <membench.h>

MB_KERNEL(slow) {
    const uint8_t *a = MB_BUFFER(a), *b = MB_BUFFER(b);
    int64_t na = MB_COUNT(a, uint8_t) - 1, nb = MB_COUNT(b, uint8_t) - 1, i = 0, j = 0;
    uint64_t x = a[0], y = b[0], common = 0;
    while (i < na && j < nb) {
        if (x < y) x += a[++i];
        else if (y < x) y += b[++j];
        else common++, x += a[++i], y += b[++j];
    }
    return common;
}

// The comparisons become arithmetic.
MB_KERNEL(mended) {
    const uint8_t *a = MB_BUFFER(a), *b = MB_BUFFER(b);
    int64_t na = MB_COUNT(a, uint8_t) - 1, nb = MB_COUNT(b, uint8_t) - 1, i = 0, j = 0;
    uint64_t x = a[0], y = b[0], common = 0;
    while (i < na && j < nb) {
        uint64_t step_a = x <= y, step_b = y <= x;
        common += step_a & step_b;
        x += a[i + 1] & -step_a;
        y += b[j + 1] & -step_b;
        i += step_a;
        j += step_b;
    }
    return common;
}
