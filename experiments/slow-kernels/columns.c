/* Sums a tall matrix column by column. The mended form goes along its rows. */
#include <membench.h>

enum { COLUMNS = 50 };

MB_KERNEL(slow) {
    const uint32_t *matrix = MB_BUFFER(matrix);
    const int64_t rows = MB_COUNT(matrix, uint32_t) / COLUMNS;
    uint32_t total = 0;
    for (int64_t column = 0; column < COLUMNS; column++) {
        for (int64_t row = 0; row < rows; row++) total += matrix[row * COLUMNS + column];
        MB_COMPILER_BARRIER();
    }
    return total;
}

MB_KERNEL(mended) {
    const uint32_t *matrix = MB_BUFFER(matrix);
    const int64_t rows = MB_COUNT(matrix, uint32_t) / COLUMNS;
    uint32_t total = 0;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < COLUMNS; column++) total += matrix[row * COLUMNS + column];
    return total;
}
