/* Calibrates interleaved samples from a 48-channel ADC and files them in one trace for each channel. */
#include <membench.h>

enum { CHANNELS = 48, FRAMES = 2048 };

__attribute__((noipa)) static void demux(const int16_t *restrict raw, const float *restrict gain,
                                         float *restrict traces, int64_t capacity, int channels) {
    for (int frame = 0; frame < FRAMES; frame++)
        for (int c = 0; c < channels; c++) traces[c * capacity + frame] = gain[c] * raw[frame * channels + c];
}

MB_KERNEL(slow) {
    demux(MB_BUFFER(raw), MB_BUFFER(gain), MB_BUFFER(traces), FRAMES, CHANNELS);
    return 0;
}

/* One spare line a trace keeps the 48 write positions out of each other's cache set. */
MB_KERNEL(mended) {
    demux(MB_BUFFER(raw), MB_BUFFER(gain), MB_BUFFER(traces), FRAMES + 16, CHANNELS);
    return 0;
}
