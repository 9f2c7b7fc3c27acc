/* A chain of divisions, which hides a stride of 4,096 B. The mended form multiplies, and divides once. */
#include <membench.h>

enum { ROWS = 32, COLUMNS = 512 };

MB_KERNEL(slow) {
    const double *x = MB_BUFFER(x);
    double quotient = 1;
    for (int column = 0; column < COLUMNS; column++) {
        for (int row = 0; row < ROWS; row++) quotient = (quotient + 1) / x[row * COLUMNS + column];
        quotient = quotient > 1e9 ? 1 : quotient;
    }
    return (uint64_t)quotient;
}

MB_KERNEL(mended) {
    const double *x = MB_BUFFER(x);
    double quotient = 1;
    for (int column = 0; column < COLUMNS; column++) {
        double divisor = 1;
        for (int row = 0; row < ROWS; row++) {
            quotient += divisor;
            divisor *= x[row * COLUMNS + column];
        }
        quotient /= divisor;
        quotient = quotient > 1e9 ? 1 : quotient;
    }
    return (uint64_t)quotient;
}
