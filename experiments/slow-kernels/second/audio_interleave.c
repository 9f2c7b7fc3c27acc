// Interleaves 32 planar audio channels into frames of 32 samples.
#include <membench.h>

enum { FRAMES = 4096 };

static inline void interleave(const int16_t *planes, int16_t *out, int pitch, int channels) {
    for (int t = 0; t < FRAMES; t++)
        for (int c = 0; c < channels; c++)
            *out++ = planes[(int64_t)c * pitch + t];
}

static uint64_t run(const mb_args *args, int pitch) {
    const int16_t *planes = MB_BUFFER(planes);
    int16_t *out = MB_BUFFER(out);
    interleave(planes, out, pitch, MB_COUNT(out, int16_t) / FRAMES);
    return out[0];
}

MB_KERNEL(slow) { return run(args, FRAMES); }

// One line of padding after each plane.
MB_KERNEL(mended) { return run(args, FRAMES + 32); }
