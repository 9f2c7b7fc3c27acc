/* A triad with the usual things to tune, each a macro for -D. */
#include <membench.h>

#ifndef STREAM
#define STREAM 0 /* 1: stores bypass the caches */
#endif
#ifndef WAYS
#define WAYS 1 /* stretches of each array that advance together */
#endif
#ifndef AHEAD
#define AHEAD 0 /* bytes to prefetch ahead: in the output, and with several ways in the inputs too */
#endif
#ifndef FUSED
#define FUSED 1 /* 0: a multiply and an add */
#endif

#if defined(__AVX512F__)
#include <immintrin.h>
typedef __m512d lanes;
#define stream(to, value) _mm512_stream_pd((double *)(to), value)
#elif defined(__AVX__)
#include <immintrin.h>
typedef __m256d lanes;
#define stream(to, value) _mm256_stream_pd((double *)(to), value)
#else
typedef double lanes __attribute__((vector_size(16)));
#define stream(to, value) (*(to) = (value))
#endif

enum { PER_LINE = 64 / sizeof(lanes), LINES_PER_PAGE = 4096 / 64 };

static inline void line(lanes *a, const lanes *b, const lanes *c) {
    if (AHEAD && !STREAM) __builtin_prefetch((char *)a + AHEAD, 1);
    if (AHEAD && WAYS > 1) {
        __builtin_prefetch((const char *)b + AHEAD);
        __builtin_prefetch((const char *)c + AHEAD);
    }
    for (int i = 0; i < PER_LINE; i++) {
        lanes scaled = 3 * c[i];
#ifdef __AVX__
        if (!FUSED) __asm__("" : "+v"(scaled));
#endif
        if (STREAM) stream(&a[i], b[i] + scaled);
        else a[i] = b[i] + scaled;
    }
}

MB_KERNEL(triad) {
    lanes *a = MB_BUFFER(a);
    const lanes *b = MB_BUFFER(b), *c = MB_BUFFER(c);
    const int64_t lines = MB_BYTES(a) / 64;
    /* Stretches that are whole pages apart would compete for one cache set. */
    int64_t stretch = lines / WAYS;
    if (WAYS > 1 && stretch > LINES_PER_PAGE) stretch -= (stretch - LINES_PER_PAGE / WAYS) % LINES_PER_PAGE;
#pragma GCC unroll 8
    for (int64_t i = 0; i < stretch; i++)
        for (int way = 0; way < WAYS; way++) {
            int64_t at = (way * stretch + i) * PER_LINE;
            line(a + at, b + at, c + at);
        }
    for (int64_t at = WAYS * stretch * PER_LINE; at < lines * PER_LINE; at += PER_LINE) line(a + at, b + at, c + at);
    return 0;
}
