/* Intel MKL generates a kernel whenever it is asked, and the caller keeps it: there is no lookup. */
#include <mkl.h>

#include "dispatch.h"

static inline void *obtain(shape size) {
    void *jitter = NULL;
    mkl_jit_status_t status = mkl_jit_create_dgemm(&jitter, MKL_COL_MAJOR, MKL_NOTRANS, MKL_NOTRANS, size.m,
                                                   size.n, size.k, 1.0, size.m, size.k, 1.0, size.m);
    /* MKL_NO_JIT hands back the ordinary dgemm, which must not be timed as generated code. */
    if (status == MKL_NO_JIT) discard(jitter);
    return status == MKL_JIT_SUCCESS ? jitter : NULL;
}

static void multiply(void *kernel, double *a, double *b, double *c) {
    mkl_jit_get_dgemm_ptr(kernel)(kernel, a, b, c);
}

static void discard(void *kernel) { mkl_jit_destroy(kernel); }

static void forget(void) { mkl_free_buffers(); }
