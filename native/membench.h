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
#define MB_LINKAGE extern "C"
#else
#define MB_LINKAGE
#endif
#define MB_EXPORT MB_LINKAGE __attribute__((visibility("default")))

/* MB_KERNEL(name) { ... } defines a kernel, whose argument block is `args`.
 * Protected visibility tells kernels from a library's other functions. */
#define MB_KERNEL(name) \
    MB_LINKAGE __attribute__((visibility("protected"))) uint64_t name(__attribute__((unused)) const mb_args *args)

/* MB_SETUP { ... } runs once for each point, untimed, with the same `args` as a kernel. */
#define MB_SETUP                                        \
    static void mb_setup_body(const mb_args *args);     \
    MB_EXPORT uint64_t mb_setup(const mb_args *args) {  \
        mb_setup_body(args);                            \
        return 0;                                       \
    }                                                   \
    static void mb_setup_body(__attribute__((unused)) const mb_args *args)

/* Under `membench kernel`: a buffer or parameter by the name that it was given, in any order.
 * membench defines each name's slot, as in -DMB_BUFFER_x=0 and -DMB_PARAMETER_distance=2. */
#define MB_BUFFER(name) (args->p[MB_BUFFER_##name])
#define MB_BYTES(name) (args->n[MB_BUFFER_##name])
#define MB_COUNT(name, type) (args->n[MB_BUFFER_##name] / (int64_t)sizeof(type))
#define MB_PARAMETER(name) (args->n[MB_PARAMETER_##name])
/* Under `membench kernel`: the calling thread's number, from 0, and how many there are. */
#define MB_THREAD (args->n[MB_INTEGERS - 2])
#define MB_THREADS (args->n[MB_INTEGERS - 1])

/* Keeps the compiler from moving or merging memory accesses across this point. */
#define MB_COMPILER_BARRIER() __asm__ volatile("" ::: "memory")

#endif
