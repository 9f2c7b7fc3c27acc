/* CPUs for a user's kernel that starts threads of its own, which would inherit their starter's one CPU. */
#include <sched.h>

#include "kernel.h"

enum { MOST_CPUS = 65536 };

typedef void parallel_region(void (*body)(void *), void *data, unsigned threads, unsigned flags);

static int run_on(const int32_t *cpus, int64_t count) {
    cpu_set_t mask[MOST_CPUS / CPU_SETSIZE] = {0};
    for (int64_t i = 0; i < count; i++) CPU_SET_S(cpus[i], sizeof mask, mask);
    return sched_setaffinity(0, sizeof mask, mask);
}

static void pin_openmp_thread(void *data) {
    const mb_args *args = data;
    int thread = ((int (*)(void))args->p[3])();
    run_on((const int32_t *)args->p[0] + thread, 1);
}

/* Lets this thread, and so those that it starts, use the n[0] CPUs listed at p[0]; returns 0 if it could.
 * p[1..3] are null, or omp_set_num_threads, GOMP_parallel and omp_get_thread_num, which every OpenMP
 * runtime has: then this thread's pool gets one thread pinned to each CPU. */
MB_PORTABLE_KERNEL(lend_cpus) {
    if (args->p[1]) {
        ((void (*)(int))args->p[1])((int)args->n[0]);
        ((parallel_region *)args->p[2])(pin_openmp_thread, (void *)args, (unsigned)args->n[0], 0);
    }
    return (uint64_t)run_on(args->p[0], args->n[0]);
}

/* Calls p[0], which is omp_set_num_threads or null, with n[0]. */
MB_PORTABLE_KERNEL(set_openmp_threads) {
    if (args->p[0]) ((void (*)(int))args->p[0])((int)args->n[0]);
    return 0;
}

static void call_on_openmp_thread(void *data) {
    mb_args own = *(const mb_args *)data;
    int64_t offset = ((int (*)(void))own.p[5])() * own.n[4];
    for (int i = 0; i < 3 && own.p[i]; i++) own.p[i] = (char *)own.p[i] + offset;
    ((mb_kernel *)own.p[3])(&own);
}

/* Calls the kernel p[3] on n[3] OpenMP threads, with n[0..2] and p[0..2], each thread's pointers n[4] bytes
 * past the last one's. p[4] and p[5] are GOMP_parallel and omp_get_thread_num. */
MB_PORTABLE_KERNEL(on_openmp_threads) {
    ((parallel_region *)args->p[4])(call_on_openmp_thread, (void *)args, (unsigned)args->n[3], 0);
    return 0;
}
