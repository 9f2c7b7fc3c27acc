/* Transposes a square matrix of floats: reads along rows, and writes down columns. */
#include <membench.h>

MB_KERNEL(transpose) {
    const float *restrict from = MB_BUFFER(from);
    float *restrict to = MB_BUFFER(to);
    const int64_t n = MB_PARAMETER(n);
    for (int64_t row = 0; row < n; row++)
        for (int64_t column = 0; column < n; column++) to[column * n + row] = from[row * n + column];
    return 0;
}
