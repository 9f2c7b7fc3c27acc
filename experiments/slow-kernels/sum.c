/* Each addition waits for the one before. The mended form keeps 32 sums. */
#include <membench.h>

enum { SUMS = 32 };

MB_KERNEL(slow) {
    const float *x = MB_BUFFER(x);
    float sum = 0;
    for (int64_t i = 0; i < MB_COUNT(x, float); i++) sum += x[i];
    return (uint64_t)sum;
}

MB_KERNEL(mended) {
    const float *x = MB_BUFFER(x);
    float sums[SUMS] = {0}, sum = 0;
    for (int64_t i = 0; i < MB_COUNT(x, float); i += SUMS)
        for (int j = 0; j < SUMS; j++) sums[j] += x[i + j];
    for (int j = 0; j < SUMS; j++) sum += sums[j];
    return (uint64_t)sum;
}
