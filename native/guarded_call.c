/* A guarded call of a user's kernel in a child process. membench/kernel/guarded_call.py mirrors mb_call_record. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "crashes.h"
#include "membench.h"

/* A kernel ignores the further arguments. A function such as f(x, y, n), given by mistake, faults on them
 * every time, where whatever the registers happened to hold might let it return and be timed. */
typedef uint64_t baited_kernel(const mb_args *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

/* It lies in memory that is shared with the child, as the buffers do. */
typedef struct {
    baited_kernel *kernel;
    const mb_args *args; /* one for each caller */
    int64_t callers;     /* threads that call it at the same time */
    int64_t repeats;     /* calls, each on the contents that the first one found */
    uint64_t bait;
    void (*set_openmp_threads)(int); /* or NULL */
    void *read_only;                 /* whole pages, or NULL */
    uint64_t read_only_bytes;

    /* Written by the child. */
    uint64_t returned; /* 1 once every call has */
    uint64_t result;   /* of the first caller */
    uint64_t least_ns;
    uint64_t started_threads;
    uint64_t fault_address;
} mb_call_record;

enum { LEAST_THREAD_NS = 1000, NO_RESOURCES = 99 };

static mb_call_record *record;

static void note_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    record->fault_address = (uintptr_t)info->si_addr;
    raise(signal);
}

static int64_t now_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

/* A thread that lives is a folder in /proc; one that has ended has left its CPU time to the process. */
static int has_had_other_threads(void) {
    struct stat folder;
    if (stat("/proc/self/task", &folder) == 0 && folder.st_nlink > 3) return 1;
    int64_t of_process = now_ns(CLOCK_PROCESS_CPUTIME_ID);
    return of_process - now_ns(CLOCK_THREAD_CPUTIME_ID) > LEAST_THREAD_NS;
}

static void *call(void *args) {
    uint64_t bait = record->bait, result = record->kernel(args, bait, bait, bait, bait, bait);
    if (args == record->args) record->result = result;
    return NULL;
}

/* Time for which another task had the CPU is left out, unless the CPU's clock is too coarse to tell. */
static uint64_t time_callers(void) {
    pthread_t others[record->callers];
    int64_t cpu_start = now_ns(CLOCK_PROCESS_CPUTIME_ID), start = now_ns(CLOCK_MONOTONIC);
    for (int64_t caller = 1; caller < record->callers; caller++)
        if (pthread_create(&others[caller], NULL, call, (void *)&record->args[caller])) _exit(NO_RESOURCES);
    call((void *)record->args);
    for (int64_t caller = 1; caller < record->callers; caller++) pthread_join(others[caller], NULL);
    int64_t elapsed = now_ns(CLOCK_MONOTONIC) - start, on_cpu = now_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_start;
    return (uint64_t)(on_cpu > 0 && on_cpu < elapsed ? on_cpu : elapsed);
}

/* A child has no page tables for shared memory, and their faults would be timed. */
static void touch(volatile char *memory, int64_t bytes) {
    for (int64_t offset = 0; offset < bytes; offset += 4096) memory[offset] = memory[offset];
}

static void run_calls(void) {
    const mb_args *args = record->args;
    void *original[MB_POINTERS] = {0};
    for (int i = 0; i < MB_POINTERS && args->p[i]; i++) {
        touch(args->p[i], args->n[i]);
        if (record->repeats == 1) continue;
        if (!(original[i] = malloc(args->n[i]))) _exit(NO_RESOURCES);
        memcpy(original[i], args->p[i], args->n[i]);
    }
    if (record->read_only) mprotect(record->read_only, record->read_only_bytes, PROT_READ);
    if (record->set_openmp_threads) record->set_openmp_threads((int)MB_THREADS);
    record->least_ns = UINT64_MAX;
    for (int64_t repeat = 0; repeat < record->repeats; repeat++) {
        for (int i = 0; i < MB_POINTERS && original[i]; i++) memcpy(args->p[i], original[i], args->n[i]);
        uint64_t took = time_callers();
        if (took < record->least_ns) record->least_ns = took;
    }
}

/* Returns the child's process id, or -1. */
MB_EXPORT int mb_start_guarded_call(mb_call_record *wanted) {
    fflush(NULL);
    pid_t child = fork();
    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0); /* no core file of the whole interpreter */
    record = wanted;
    mb_handle_faults(note_fault);
    /* An emulator has threads of its own. */
    int can_tell = record->callers == 1 && !has_had_other_threads();
    run_calls();
    record->started_threads = can_tell && has_had_other_threads();
    record->returned = 1;
    _exit(0);
}
