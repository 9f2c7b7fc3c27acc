#include <membench.h>

MB_KERNEL(saxpy) {
    const float *restrict x = args->p[0];
    float *restrict y = args->p[1];
    for (int64_t i = 0; i < args->n[0] / 4; i++) y[i] += 2 * x[i];
    return 0;
}
