/* A synthesiser's voices after note-off: each has a release envelope and a one-pole low-pass filter. */
#include <membench.h>

enum { VOICES = 2 };

static inline uint64_t render(const mb_args *args, float silence) {
    const float *restrict wave = MB_BUFFER(wave);
    float *restrict out = MB_BUFFER(out);
    int64_t n = MB_COUNT(out, float);
    for (int voice = 0; voice < VOICES; voice++) {
        float level = 1, low = 0, release = 0.9f + 0.02f * voice;
        for (int64_t block = 0; block < n; block += 64) {
            if (level < silence) level = low = 0;
            for (int64_t i = block; i < block + 64; i++) {
                level *= release;
                low = 0.75f * low + level * wave[i];
                out[i] = voice ? out[i] + low : low;
            }
        }
    }
    return 0;
}

MB_KERNEL(slow) { return render(args, 0); }

/* Rounding holds a decaying level among the subnormals for ever, unless it is cut off. */
MB_KERNEL(mended) { return render(args, 1e-20f); }
