/* The changes that `membench kernel --explain` makes, each in a process that times one what-if. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernel.h"

/* Makes this thread, and those that it starts, take subnormal numbers for zero. */
MB_PORTABLE_KERNEL(flush_to_zero) {
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr(__builtin_ia32_stmxcsr() | 0x8040);
#else
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    __asm__ volatile("msr fpcr, %0" : : "r"(control | 1 << 24));
#endif
    return 0;
}

/* Maps one copy of the first n[1] bytes at p[0] over and over, across the whole pages of its n[0] bytes.
 * The addresses and their TLB entries stay, and the lines behind them fit in a cache. */
MB_PORTABLE_KERNEL(fold) {
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE), period = (uintptr_t)args->n[1];
    char *start = (char *)(((uintptr_t)args->p[0] + page - 1) & -page);
    char *end = (char *)(((uintptr_t)args->p[0] + (uintptr_t)args->n[0]) & -page);
    const int copy = memfd_create("folded", MFD_CLOEXEC);
    int failed = write(copy, start, period) != (ssize_t)period;
    for (char *at = start; at < end && !failed; at += period) {
        const size_t size = (uintptr_t)(end - at) < period ? (size_t)(end - at) : period;
        failed = mmap(at, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED | MAP_POPULATE, copy, 0) != at;
    }
    close(copy);
    if (failed) abort(); /* an unchanged buffer would pass for one whose misses cost nothing */
    return 0;
}
