/* The kernels that the engine itself needs. */
#include "kernel.h"

MB_PORTABLE_KERNEL(empty) { return 0; }

/* Faults in n[0] bytes at p[0], in pages of n[1] bytes. */
MB_PORTABLE_KERNEL(touch) {
    volatile char *memory = args->p[0];
    for (int64_t offset = 0; offset < args->n[0] && !*args->cancel; offset += args->n[1]) memory[offset] = 1;
    return 0;
}

/* Links n[0] words at p[0], n[1] bytes apart, into one irregular cycle. n[0] is a power of two. */
MB_PORTABLE_KERNEL(link_words) {
    char *first = args->p[0];
    for (int64_t i = 0; i < args->n[0]; i++)
        *(char *volatile *)(first + i * args->n[1]) = first + ((5 * i + 1) & (args->n[0] - 1)) * args->n[1];
    return 0;
}

/* n[0] dependent loads from p[0] on. */
MB_PORTABLE_KERNEL(follow_words) {
    void *at = args->p[0];
    for (int64_t i = 0; i < args->n[0]; i++) at = *(void *volatile *)at;
    return (uintptr_t)at;
}
