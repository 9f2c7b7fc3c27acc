/* LIBXSMM 1.x looks in the thread's cache, then in the shared registry, and generates what neither has. */
#include <libxsmm.h>

#include "dispatch.h"

static inline void *obtain(shape size) {
    static const int no_prefetch = LIBXSMM_GEMM_PREFETCH_NONE;
    return (void *)libxsmm_dmmdispatch(size.m, size.n, size.k, NULL, NULL, NULL, NULL, NULL, NULL,
                                       &no_prefetch);
}

static void multiply(void *kernel, double *a, double *b, double *c) {
    ((libxsmm_dmmfunction)kernel)(a, b, c);
}

/* The registry owns its kernels. */
static void discard(void *kernel) { (void)kernel; }

static void forget(void) {
    libxsmm_finalize();
    libxsmm_init();
}

static libxsmm_registry_info registry(void) {
    libxsmm_registry_info info = {0};
    libxsmm_get_registry_info(&info);
    return info;
}

MB_EXPORT int registered_kernels(void) { return (int)registry().size; }

MB_EXPORT int thread_cache_entries(void) { return (int)registry().ncache; }
