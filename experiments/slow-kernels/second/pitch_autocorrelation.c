// Computes the autocorrelation of a speech frame at 256 lags, for pitch detection.
#include <membench.h>

MB_KERNEL(slow) {
    const float *restrict x = MB_BUFFER(x);
    float *restrict r = MB_BUFFER(r);
    int64_t lags = MB_COUNT(r, float), n = MB_COUNT(x, float);
    for (int64_t lag = 0; lag < lags; lag++) {
        float sum = 0;
        for (int64_t i = 0; i < n - lag; i++) sum += x[i] * x[i + lag];
        r[lag] = sum;
    }
    return 0;
}

// Independent partial sums replace the single chain of additions.
MB_KERNEL(mended) {
    const float *restrict x = MB_BUFFER(x);
    float *restrict r = MB_BUFFER(r);
    int64_t lags = MB_COUNT(r, float), n = MB_COUNT(x, float);
    for (int64_t lag = 0; lag < lags; lag++) {
        float part[32] = {0}, sum = 0;
        int64_t i = 0;
        for (; i + 32 <= n - lag; i += 32)
            for (int k = 0; k < 32; k++) part[k] += x[i + k] * x[i + k + lag];
        for (; i < n - lag; i++) sum += x[i] * x[i + lag];
        for (int k = 0; k < 32; k++) sum += part[k];
        r[lag] = sum;
    }
    return 0;
}
