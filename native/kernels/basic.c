/* The kernels that the engine itself needs. */
#include "kernel.h"

MB_PORTABLE_KERNEL(empty) { return 0; }

/* Faults in n[0] bytes at p[0], in pages of n[1] bytes. */
MB_PORTABLE_KERNEL(touch) {
    volatile char *memory = args->p[0];
    for (int64_t offset = 0; offset < args->n[0] && !*args->cancel; offset += args->n[1]) memory[offset] = 1;
    return 0;
}
