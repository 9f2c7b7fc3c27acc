/* The same transpose through a small tile, so that each line of either matrix is touched once, and whole. */
#include <membench.h>
#include <string.h>

enum { TILE = 16 }; /* floats in a line; it divides n */

MB_KERNEL(transpose) {
    const float *restrict from = MB_BUFFER(from);
    float *restrict to = MB_BUFFER(to);
    const int64_t n = MB_PARAMETER(n);
    for (int64_t top = 0; top < n; top += TILE)
        for (int64_t left = 0; left < n; left += TILE) {
            float tile[TILE][TILE];
            for (int row = 0; row < TILE; row++)
                for (int column = 0; column < TILE; column++) tile[column][row] = from[(top + row) * n + left + column];
            for (int column = 0; column < TILE; column++) memcpy(&to[(left + column) * n + top], tile[column], sizeof tile[0]);
        }
    return 0;
}
