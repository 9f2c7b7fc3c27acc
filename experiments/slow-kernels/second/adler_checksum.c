// Computes the Adler-32 checksum of a message.
#include <membench.h>

enum { MODULUS = 65521, RUN = 5552 };

MB_KERNEL(slow) {
    const uint8_t *data = MB_BUFFER(data);
    uint32_t a = 1, b = 0;
    for (int64_t i = 0; i < MB_COUNT(data, uint8_t); i++) {
        a = (a + data[i]) % MODULUS;
        b = (b + a) % MODULUS;
    }
    return b << 16 | a;
}

// Reduces only as often as 32-bit sums need.
MB_KERNEL(mended) {
    const uint8_t *data = MB_BUFFER(data);
    int64_t n = MB_COUNT(data, uint8_t);
    uint32_t a = 1, b = 0;
    for (int64_t start = 0; start < n; start += RUN) {
        int64_t end = start + RUN < n ? start + RUN : n;
        for (int64_t i = start; i < end; i++) b += a += data[i];
        a %= MODULUS;
        b %= MODULUS;
    }
    return b << 16 | a;
}
