// Builds XOR repair packets, each from four of sixteen 1 KiB source packets.
#include <membench.h>

typedef uint64_t block __attribute__((vector_size(64), aligned(1), may_alias));
enum { PAYLOAD = 1024, SLOT = PAYLOAD + 64, SOURCES = 16, REPAIRS = 8 };

static inline uint64_t encode(const mb_args *args, int header) {
    const uint8_t *source = (const uint8_t *)MB_BUFFER(source) + header;
    uint8_t *repair = (uint8_t *)MB_BUFFER(repair) + header;
    const uint8_t *pick = MB_BUFFER(pick);
    for (int64_t r = 0; r < MB_COUNT(pick, uint8_t) / 4; r++, pick += 4) {
        const block *a = (const block *)(source + pick[0] % SOURCES * SLOT);
        const block *b = (const block *)(source + pick[1] % SOURCES * SLOT);
        const block *c = (const block *)(source + pick[2] % SOURCES * SLOT);
        const block *d = (const block *)(source + pick[3] % SOURCES * SLOT);
        block *out = (block *)(repair + r % REPAIRS * SLOT);
        for (int i = 0; i < PAYLOAD / 64; i++) out[i] = a[i] ^ b[i] ^ c[i] ^ d[i];
    }
    return 0;
}

// The payload follows the Ethernet, IP and UDP headers.
MB_KERNEL(slow) { return encode(args, 42); }

// Headroom puts the payload on a line boundary.
MB_KERNEL(mended) { return encode(args, 64); }
