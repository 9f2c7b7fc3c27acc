/* Verifies the Adler-32 checksum of a log segment that has just arrived by DMA, and so is in no cache. */
#include <membench.h>

enum { MODULUS = 65521, RUN = 5552 };

MB_KERNEL(slow) {
    const uint8_t *segment = MB_BUFFER(segment);
    uint32_t a = 1, b = 0;
    for (int64_t i = 0; i < MB_BYTES(segment); i++) {
        a = (a + segment[i]) % MODULUS;
        b = (b + a) % MODULUS;
    }
    return b << 16 | a;
}

/* The sums cannot overflow within RUN bytes, so the reductions leave the dependency chain. */
MB_KERNEL(mended) {
    const uint8_t *segment = MB_BUFFER(segment);
    int64_t n = MB_BYTES(segment);
    uint32_t a = 1, b = 0;
    for (int64_t at = 0; at < n; at += RUN) {
        int64_t end = at + RUN < n ? at + RUN : n;
        for (int64_t i = at; i < end; i++) b += a += segment[i];
        a %= MODULUS;
        b %= MODULUS;
    }
    return b << 16 | a;
}
