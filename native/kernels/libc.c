/* The C library's own routines, with the arguments of the streaming kernels in vector/bandwidth.c. */
#include <string.h>

#include "kernel.h"

enum { FILL_BYTE = 0x41 };

MB_PORTABLE_KERNEL(bandwidth_memcpy_libc) {
    for (int64_t pass = 0; pass < args->n[1]; pass++) {
        memcpy(args->p[0], args->p[1], (size_t)args->n[0]);
        MB_COMPILER_BARRIER();
    }
    return 0;
}

MB_PORTABLE_KERNEL(bandwidth_memset_libc) {
    for (int64_t pass = 0; pass < args->n[1]; pass++) {
        memset(args->p[0], FILL_BYTE, (size_t)args->n[0]);
        MB_COMPILER_BARRIER();
    }
    return 0;
}
