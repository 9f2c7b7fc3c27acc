/* Grades a 4-megapixel greyscale photo with a chain of library filters that each take and return a float plane. */
#include <membench.h>

#define FILTER __attribute__((noipa, target("prefer-vector-width=512"))) static void

FILTER decode(const uint8_t *restrict in, float *restrict out, int64_t n) {
    for (int64_t i = 0; i < n; i++) out[i] = in[i] * (1 / 255.f);
}

FILTER levels(const float *restrict in, float *restrict out, int64_t n, float gain, float lift) {
    for (int64_t i = 0; i < n; i++) out[i] = gain * in[i] + lift;
}

FILTER contrast(const float *restrict in, float *restrict out, int64_t n) {
    for (int64_t i = 0; i < n; i++) out[i] = in[i] * in[i] * (3 - 2 * in[i]);
}

FILTER blend(const float *restrict a, const float *restrict b, float *restrict out, int64_t n, float opacity) {
    for (int64_t i = 0; i < n; i++) out[i] = a[i] + opacity * (b[i] - a[i]);
}

FILTER encode(const float *restrict in, uint8_t *restrict out, int64_t n) {
    for (int64_t i = 0; i < n; i++) out[i] = (int)(in[i] * 255 + 0.5f);
}

static uint64_t grade(const mb_args *args, int64_t strip) {
    uint8_t *photo = MB_BUFFER(photo), *result = MB_BUFFER(result);
    float *linear = MB_BUFFER(planes), *lifted = linear + strip, *curved = lifted + strip, *mixed = curved + strip;
    for (int64_t at = 0; at < MB_BYTES(photo); at += strip) {
        decode(photo + at, linear, strip);
        levels(linear, lifted, strip, 0.9f, 0.05f);
        contrast(lifted, curved, strip);
        blend(linear, curved, mixed, strip, 0.6f);
        encode(mixed, result + at, strip);
    }
    return 0;
}

MB_KERNEL(slow) { return grade(args, MB_BYTES(photo)); }

/* In strips, the intermediate planes stay in L1 and never travel to memory. */
MB_KERNEL(mended) { return grade(args, 1024); }
