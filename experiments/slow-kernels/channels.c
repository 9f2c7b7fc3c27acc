/* Mixes 32 channels that lie 4,096 B apart. All of them fit in L2. The mended form pads each by a line. */
#include <membench.h>

enum { CHANNELS = 32, SAMPLES = 1024, PASSES = 8 };

static inline uint64_t mix(const volatile uint32_t *channels, int64_t length) {
    uint64_t total = 0;
    for (int pass = 0; pass < PASSES; pass++)
        for (int64_t sample = 0; sample < SAMPLES; sample++)
            for (int64_t channel = 0; channel < CHANNELS; channel++) total += channels[channel * length + sample];
    return total;
}

MB_KERNEL(slow) { return mix(MB_BUFFER(channels), SAMPLES); }

MB_KERNEL(mended) { return mix(MB_BUFFER(channels), SAMPLES + 16); }
