/* Kernels that look at a user's code from inside its host. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "kernel.h"

enum { PAGES_AT_ONCE = 4096, LEAST_THREAD_NS = 1000, MOST_SLEEPERS = 256, SETTLING_US = 500 };

MB_PORTABLE_KERNEL(flush);

static uintptr_t page_bytes(void) { return (uintptr_t)sysconf(_SC_PAGESIZE); }

/* Flushes the resident pages from `start` to `end`, but for those of the calling thread's stack. */
static void flush_resident(uintptr_t start, uintptr_t end, int64_t line_bytes) {
    static _Thread_local void *stack;
    static _Thread_local size_t stack_bytes;
    pthread_attr_t attributes;
    if (!stack && pthread_getattr_np(pthread_self(), &attributes) == 0) {
        pthread_attr_getstack(&attributes, &stack, &stack_bytes);
        pthread_attr_destroy(&attributes);
    }
    const uintptr_t page = page_bytes();
    if (start - (uintptr_t)stack < stack_bytes) start = (uintptr_t)stack + stack_bytes;
    unsigned char resident[PAGES_AT_ONCE];
    for (; start < end; start += PAGES_AT_ONCE * page) {
        const uintptr_t pages = (end - start) / page < PAGES_AT_ONCE ? (end - start) / page : PAGES_AT_ONCE;
        if (mincore((void *)start, pages * page, resident)) return;
        for (uintptr_t i = 0; i < pages; i++) {
            const uintptr_t at = start + i * page;
            if (resident[i] & 1 && at - (uintptr_t)stack >= stack_bytes)
                mb_flush(&(mb_args){.p = {(void *)at}, .n = {(int64_t)page, line_bytes}});
        }
    }
}

/* Flushes the process's own writable memory, in lines of n[0] bytes: its heap and its static variables. */
MB_PORTABLE_KERNEL(flush_heap) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return 1;
    char line[512], access[5];
    unsigned long start, end;
    while (fgets(line, sizeof line, maps))
        if (sscanf(line, "%lx-%lx %4s", &start, &end, access) == 3 && strcmp(access, "rw-p") == 0 &&
            !strstr(line, "[stack]"))
            flush_resident(start, end, args->n[0]);
    return (uint64_t)fclose(maps);
}

static int64_t cpu_ns(clockid_t clock) {
    struct timespec time = {0};
    clock_gettime(clock, &time);
    return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t thread_ns(int thread) {
    return cpu_ns((clockid_t)(~(unsigned)thread << 3 | 6)); /* Linux's clock of a thread */
}

static int64_t living_threads_ns(DIR *tasks, uint64_t *count) {
    int64_t total = 0;
    *count = 0;
    rewinddir(tasks);
    for (struct dirent *task; (task = readdir(tasks));) {
        if (task->d_name[0] == '.') continue;
        total += thread_ns(atoi(task->d_name));
        *count += 1;
    }
    return total;
}

/* The threads that were asleep, such as a pool's, with their CPU time then. */
static struct {
    int thread;
    int64_t ns;
} sleepers[MOST_SLEEPERS];
static int sleeper_count;
static int64_t noted_at_ns;

static void note_sleepers(DIR *tasks) {
    usleep(SETTLING_US); /* those that were stopped between two jobs go back to sleep */
    sleeper_count = 0;
    rewinddir(tasks);
    for (struct dirent *task; sleeper_count < MOST_SLEEPERS && (task = readdir(tasks));) {
        const int thread = atoi(task->d_name);
        char path[64], state = 0;
        snprintf(path, sizeof path, "/proc/self/task/%d/stat", thread);
        FILE *stat = thread == getpid() ? NULL : fopen(path, "re"); /* the host's own serves requests */
        if (!stat) continue;
        if (fscanf(stat, "%*[^)]) %c", &state) == 1 && state == 'S') {
            sleepers[sleeper_count].thread = thread;
            sleepers[sleeper_count++].ns = thread_ns(thread);
        }
        fclose(stat);
    }
}

/* Counts the living threads, and one more if any has ended, which leaves its CPU time to the process. */
MB_PORTABLE_KERNEL(count_threads) {
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks) return 0;
    uint64_t count;
    living_threads_ns(tasks, &count); /* brings running threads' clocks up to date */
    const int64_t of_process = cpu_ns(CLOCK_PROCESS_CPUTIME_ID);
    const int64_t of_ended = of_process - living_threads_ns(tasks, &count);
    closedir(tasks);
    return count + (of_ended > LEAST_THREAD_NS);
}

MB_PORTABLE_KERNEL(count_threads_before) {
    DIR *tasks = opendir("/proc/self/task");
    if (!tasks) return 0;
    note_sleepers(tasks);
    closedir(tasks);
    noted_at_ns = cpu_ns(CLOCK_THREAD_CPUTIME_ID);
    return mb_count_threads(args);
}

/* A thread that was woken since count_threads_before counts once more, as if it had been started. One that
 * ran for under a hundredth of the caller's time is taken for a timer's. */
MB_PORTABLE_KERNEL(count_threads_after) {
    const int64_t least_ns = (cpu_ns(CLOCK_THREAD_CPUTIME_ID) - noted_at_ns) / 100;
    uint64_t count = mb_count_threads(args);
    for (int i = 0; i < sleeper_count; i++) count += thread_ns(sleepers[i].thread) - sleepers[i].ns > least_ns;
    return count;
}

MB_PORTABLE_KERNEL(pointer) { return (uintptr_t)args->p[0]; }

typedef uint64_t baited_kernel(const mb_args *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
static baited_kernel *baited;
static char *bait;

/* Chooses the function p[0] for `call_baited`, and the address n[0], at which nothing is mapped. */
MB_PORTABLE_KERNEL(set_bait) {
    baited = (baited_kernel *)args->p[0];
    bait = (char *)args->n[0];
    return 0;
}

/* A kernel ignores further arguments. A function such as f(x, y, n), given by mistake, faults at the bait
 * every time, where whatever the registers happened to hold might let it return and be timed. */
MB_PORTABLE_KERNEL(call_baited) {
    const uintptr_t page = page_bytes();
    char *block = mmap(bait - page, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) abort();
    const mb_args *copy = memcpy(block + page - sizeof *args, args, sizeof *args);
    const uint64_t word = (uintptr_t)bait, result = baited(copy, word, word, word, word, word);
    munmap(block, page);
    return result;
}

/* The whole pages around n[0] bytes at p[0]. */
#define PAGES_AROUND(first, bytes)                                             \
    const uintptr_t first = (uintptr_t)args->p[0] & -page_bytes();             \
    const size_t bytes = (uintptr_t)args->p[0] + (size_t)args->n[0] - first

MB_PORTABLE_KERNEL(forbid_stores) {
    PAGES_AROUND(first, bytes);
    return (uint64_t)mprotect((void *)first, bytes, PROT_READ);
}

MB_PORTABLE_KERNEL(advise) { return (uint64_t)madvise(args->p[0], (size_t)args->n[0], (int)args->n[1]); }

/* Drops shared pages from the page table, which keeps their contents, so that `was_used` can tell. */
MB_PORTABLE_KERNEL(forget_use) {
    PAGES_AROUND(first, bytes);
    return (uint64_t)madvise((void *)first, bytes, MADV_DONTNEED);
}

/* Whether any of those pages has been used since; true as well where Linux does not say. */
MB_PORTABLE_KERNEL(was_used) {
    PAGES_AROUND(first, bytes);
    FILE *table = fopen("/proc/self/pagemap", "re");
    if (!table) return 1;
    uint64_t entry, used = fseeko(table, (off_t)(first / page_bytes() * sizeof entry), SEEK_SET) != 0;
    for (size_t done = 0; done < bytes && !used; done += page_bytes())
        used = fread(&entry, sizeof entry, 1, table) != 1 || entry >> 63;
    fclose(table);
    return used;
}
