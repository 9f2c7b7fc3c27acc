/* Rows of 4,096 B put a whole column in one set. The mended form pads each row of `to` by a line. */
#include <membench.h>

enum { N = 1024 };

static inline void transpose(float *restrict to, const float *restrict from, int64_t row_length) {
    for (int64_t row = 0; row < N; row++)
        for (int64_t column = 0; column < N; column++) to[column * row_length + row] = from[row * N + column];
}

MB_KERNEL(slow) {
    transpose(MB_BUFFER(to), MB_BUFFER(from), N);
    return 0;
}

MB_KERNEL(mended) {
    transpose(MB_BUFFER(to), MB_BUFFER(from), N + 16);
    return 0;
}
