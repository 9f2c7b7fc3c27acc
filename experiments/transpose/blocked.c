/* The same transpose in square blocks, so that each line is used up while it is in L1. BLOCK divides n. */
#include <membench.h>

#ifndef BLOCK
#define BLOCK 16
#endif

MB_KERNEL(transpose) {
    const float *restrict from = MB_BUFFER(from);
    float *restrict to = MB_BUFFER(to);
    const int64_t n = MB_PARAMETER(n);
    for (int64_t left = 0; left < n; left += BLOCK)
        for (int64_t top = 0; top < n; top += BLOCK)
            for (int64_t column = left; column < left + BLOCK; column++)
                for (int64_t row = top; row < top + BLOCK; row++) to[column * n + row] = from[row * n + column];
    return 0;
}
