/* A filter whose state has decayed into the subnormal numbers. The mended form keeps it above them. */
#include <membench.h>

static inline uint64_t decay(const float *x, int64_t count, float least) {
    float state = 0;
    for (int64_t i = 0; i < count; i++) state = state * x[i] * 0.5f + least;
    return state > 0;
}

MB_KERNEL(slow) { return decay(MB_BUFFER(x), MB_COUNT(x, float), 1e-41f); }

MB_KERNEL(mended) { return decay(MB_BUFFER(x), MB_COUNT(x, float), 1e-30f); }
