// Marks vegetation in a 48-band image by comparing its near-infrared and red bands.
#include <membench.h>

enum { BANDS = 48, RED = 17, INFRARED = 26 };

MB_KERNEL(slow) {
    const uint16_t *restrict cube = MB_BUFFER(cube);
    uint8_t *restrict mask = MB_BUFFER(mask);
    int64_t pixels = MB_COUNT(mask, uint8_t);
    for (int64_t p = 0; p < pixels; p++)
        mask[p] = cube[p * BANDS + INFRARED] > 2 * cube[p * BANDS + RED];
    return 0;
}

// The image is stored band by band instead of pixel by pixel.
MB_KERNEL(mended) {
    const uint16_t *restrict cube = MB_BUFFER(cube);
    uint8_t *restrict mask = MB_BUFFER(mask);
    int64_t pixels = MB_COUNT(mask, uint8_t);
    for (int64_t p = 0; p < pixels; p++)
        mask[p] = cube[INFRARED * pixels + p] > 2 * cube[RED * pixels + p];
    return 0;
}
