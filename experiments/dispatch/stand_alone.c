/* The dispatch cases as one plain program that shares no code with membench: its own shapes, loops and clock.
 * Prints "case nanoseconds" lines. Built with -DUSE_MKL it measures MKL, which has no lookup. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { KERNELS = 10000, LOCAL = 4, LEAST = 4, SIDE = 61, LOOKUPS = 500000, REPEATS = 5 };

#ifdef USE_MKL
#include <mkl.h>
static void *get(int m, int n, int k) {
    void *jitter;
    if (mkl_jit_create_dgemm(&jitter, MKL_COL_MAJOR, MKL_NOTRANS, MKL_NOTRANS, m, n, k, 1, m, k, 1, m))
        abort();
    return jitter;
}
#else
#include <libxsmm.h>
static void *get(int m, int n, int k) {
    const int prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
    void *kernel = (void *)libxsmm_dmmdispatch(m, n, k, NULL, NULL, NULL, NULL, NULL, NULL, &prefetch);
    if (!kernel) abort();
    return kernel;
}
#endif

static int ms[KERNELS], ns[KERNELS], ks[KERNELS];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static int empty(int m, int n, int k) { return (void)m, (void)n, (void)k, 1; }
static int (*volatile empty_pointer)(int, int, int) = empty;

static int ascending(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

/* Prints the median time of `call` over the first `count` shapes. */
#define MEASURE(name, count, call)                                                \
    do {                                                                          \
        double times[REPEATS];                                                    \
        for (int repeat = 0; repeat < REPEATS; repeat++) {                        \
            double start = now();                                                 \
            for (int lap = 0; lap < LOOKUPS / (count); lap++)                     \
                for (int i = 0; i < (count); i++) call(ms[i], ns[i], ks[i]);      \
            times[repeat] = (now() - start) / LOOKUPS;                            \
        }                                                                         \
        qsort(times, REPEATS, sizeof *times, ascending);                          \
        printf("%s %f\n", name, times[REPEATS / 2]);                              \
    } while (0)

static void draw_shapes(void) {
    static char taken[SIDE][SIDE][SIDE];
    for (int i = 0; i < KERNELS;) {
        int m = rand() % SIDE, n = rand() % SIDE, k = rand() % SIDE;
        if (taken[m][n][k]) continue;
        taken[m][n][k] = 1;
        ms[i] = LEAST + m, ns[i] = LEAST + n, ks[i++] = LEAST + k;
    }
}

int main(void) {
    draw_shapes();
    get(1, 1, 1); /* starts the library */
    MEASURE("call", KERNELS, empty_pointer);
#ifndef USE_MKL
    MEASURE("cached", LOCAL, get);
    libxsmm_finalize();
    libxsmm_init();
#endif
    double start = now();
    for (int i = 0; i < KERNELS; i++) get(ms[i], ns[i], ks[i]);
    printf("generate %f\n", (now() - start) / KERNELS);
#ifndef USE_MKL
    for (int i = KERNELS - 1; i > 0; i--) {
        int j = rand() % (i + 1), m = ms[i], n = ns[i], k = ks[i];
        ms[i] = ms[j], ns[i] = ns[j], ks[i] = ks[j];
        ms[j] = m, ns[j] = n, ks[j] = k;
    }
    MEASURE("registry", KERNELS, get);
#endif
    return 0;
}
