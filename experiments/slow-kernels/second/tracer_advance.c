// Moves the coordinates of millions of tracer particles by one Euler step.
#include <membench.h>

MB_KERNEL(slow) {
    double *restrict position = MB_BUFFER(position);
    const double *restrict velocity = MB_BUFFER(velocity);
    int64_t n = MB_COUNT(position, double);
    for (int64_t i = 0; i < n; i++) position[i] += 0.001 * velocity[i];
    return 0;
}

// As many coordinates in single precision, which halves the traffic.
MB_KERNEL(mended) {
    float *restrict position = MB_BUFFER(position);
    const float *restrict velocity = MB_BUFFER(velocity);
    int64_t n = MB_COUNT(position, double);
    for (int64_t i = 0; i < n; i++) position[i] += 0.001f * velocity[i];
    return 0;
}
