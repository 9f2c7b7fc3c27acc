/* OpenMP threads whose histograms are interleaved. The mended form keeps each thread's bins together. */
#include <membench.h>
#include <omp.h>

enum { BINS = 128 };

static inline void histogram(const mb_args *args, int bin_step, int thread_step) {
    const uint8_t *values = MB_BUFFER(values);
#pragma omp parallel
    {
        uint32_t *own = (uint32_t *)MB_BUFFER(bins) + thread_step * omp_get_thread_num();
#pragma omp for
        for (int64_t i = 0; i < MB_BYTES(values); i++) own[values[i] % BINS * bin_step]++;
    }
}

MB_KERNEL(slow) {
    histogram(args, omp_get_max_threads(), 1);
    return 0;
}

MB_KERNEL(mended) {
    histogram(args, 1, 1024);
    return 0;
}
