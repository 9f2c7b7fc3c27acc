/* A video encoder's full search: the best match for each 32x32 block of one block row. */
#include <emmintrin.h>
#include <membench.h>

enum { WIDTH = 4096, BLOCK = 32, RANGE = 8, BLOCKS = 48 };

static inline uint32_t sad(const uint8_t *a, const uint8_t *b, int64_t pitch) {
    __m128i sum = _mm_setzero_si128();
    for (int y = 0; y < BLOCK; y++, a += pitch, b += pitch)
        for (int x = 0; x < BLOCK; x += 16)
            sum = _mm_add_epi32(sum, _mm_sad_epu8(_mm_loadu_si128((const __m128i *)(a + x)),
                                                  _mm_loadu_si128((const __m128i *)(b + x))));
    return _mm_cvtsi128_si32(sum) + _mm_extract_epi16(sum, 4) + (_mm_extract_epi16(sum, 5) << 16);
}

__attribute__((noipa)) static uint64_t search(const uint8_t *frame, const uint8_t *reference, int64_t pitch) {
    uint64_t total = 0;
    for (int block = 0; block < BLOCKS; block++) {
        int64_t at = RANGE * pitch + BLOCK * (block + 1);
        uint32_t best = UINT32_MAX;
        for (int dy = -RANGE; dy < RANGE; dy++)
            for (int dx = -RANGE; dx < RANGE; dx++) {
                /* The vector rides in the low byte, so that one minimum finds both. */
                uint32_t cost = sad(frame + at, reference + at + dy * pitch + dx, pitch) << 8 |
                                (dy + RANGE) << 4 | (dx + RANGE);
                best = cost < best ? cost : best;
            }
        total += best;
    }
    return total;
}

MB_KERNEL(slow) { return search(MB_BUFFER(frame), MB_BUFFER(reference), WIDTH); }

/* The padding spreads a block's rows over the sets of L1. */
MB_KERNEL(mended) { return search(MB_BUFFER(frame), MB_BUFFER(reference), WIDTH + 192); }
