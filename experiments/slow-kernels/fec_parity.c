/* Forward error correction for RTP: each repair packet is the XOR of a window of media payloads. */
#include <membench.h>

typedef uint64_t chunk __attribute__((vector_size(64), aligned(1), may_alias));

enum { HEADER = 12, PAYLOAD = 1280, SLOT = 1344, PACKETS = 16, WINDOW = 4, REPAIRS = 8, GROUPS = 200 };

__attribute__((noipa)) static void protect(const uint8_t *media, uint8_t *repair, int group) {
    for (int r = 0; r < REPAIRS; r++) {
        const chunk *in[WINDOW];
        for (int k = 0; k < WINDOW; k++) in[k] = (const chunk *)(media + (group + 2 * r + k) % PACKETS * SLOT);
        chunk *out = (chunk *)(repair + r * SLOT);
        for (int i = 0; i < PAYLOAD / 64; i++) out[i] = in[0][i] ^ in[1][i] ^ in[2][i] ^ in[3][i];
    }
}

static uint64_t send(const mb_args *args, int headroom) {
    const uint8_t *media = MB_BUFFER(media);
    uint8_t *repair = MB_BUFFER(repair);
    for (int group = 0; group < GROUPS; group++) protect(media + headroom + HEADER, repair + headroom + HEADER, group);
    return 0;
}

MB_KERNEL(slow) { return send(args, 0); }

/* Headroom before the header puts the payload on a line boundary. */
MB_KERNEL(mended) { return send(args, 64 - HEADER); }
