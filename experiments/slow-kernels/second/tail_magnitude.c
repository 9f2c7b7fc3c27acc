// Computes the magnitude spectrum of a reverb tail that has almost died away.
#include <math.h>
#include <membench.h>

static inline uint64_t magnitudes(const mb_args *args, float scale) {
    const float *restrict spectrum = MB_BUFFER(spectrum);
    float *restrict magnitude = MB_BUFFER(magnitude);
    int64_t bins = MB_COUNT(magnitude, float);
    for (int64_t k = 0; k < bins; k++) {
        float re = spectrum[2 * k] * scale, im = spectrum[2 * k + 1] * scale;
        magnitude[k] = sqrtf(re * re + im * im) * (1 / scale);
    }
    return 0;
}

MB_KERNEL(slow) { return magnitudes(args, 1); }

// Scaling by a power of two keeps the squares in the normal range.
MB_KERNEL(mended) { return magnitudes(args, 0x1p40f); }
