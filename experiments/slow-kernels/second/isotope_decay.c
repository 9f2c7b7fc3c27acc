// Takes implicit Euler steps of radioactive decay in cells whose isotopes are almost gone.
#include <membench.h>
#include <xmmintrin.h>

enum { STEPS = 128 };

MB_SETUP {
    float *amount = MB_BUFFER(amount);
    for (int64_t c = 0; c < MB_COUNT(amount, float); c++) amount[c] *= 1e-39f;
}

static __attribute__((noipa)) void decay(const mb_args *args) {
    float *restrict amount = MB_BUFFER(amount);
    const float *restrict rate = MB_BUFFER(rate);
    int64_t cells = MB_COUNT(amount, float);
    for (int step = 0; step < STEPS; step++) {
        float dt = 0.0001f * (step + 1);
        for (int64_t c = 0; c < cells; c++) amount[c] /= 1 + dt * rate[c];
    }
}

MB_KERNEL(slow) {
    decay(args);
    return 0;
}

// Sets flush-to-zero and denormals-are-zero for the call.
MB_KERNEL(mended) {
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040);
    decay(args);
    _mm_setcsr(mode);
    return 0;
}
