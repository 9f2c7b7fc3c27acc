/* The one signature that every kernel has, built in or your own. */
#ifndef MEMBENCH_H
#define MEMBENCH_H

#include <stddef.h>
#include <stdint.h>

#define MB_POINTERS 8
#define MB_INTEGERS 16

typedef struct {
    void *p[MB_POINTERS];           /* the step's buffers, in the order given */
    int64_t n[MB_INTEGERS];         /* the step's integers, in the order given */
    const volatile int32_t *cancel; /* non-zero once the run is interrupted; spin loops watch it */
} mb_args;

/* The engine keeps the value that a step's last call returns, so that it can be checked. */
typedef uint64_t mb_kernel(const mb_args *args);

#ifdef __cplusplus
#define MB_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define MB_EXPORT __attribute__((visibility("default")))
#endif

/* MB_KERNEL(name) { ... } defines a kernel, whose argument block is `args`. */
#define MB_KERNEL(name) MB_EXPORT uint64_t name(__attribute__((unused)) const mb_args *args)

/* Keeps the compiler from moving or merging memory accesses across this point. */
#define MB_COMPILER_BARRIER() __asm__ volatile("" ::: "memory")

#endif
