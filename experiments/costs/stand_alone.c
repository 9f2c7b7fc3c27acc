/* Plain loops that do what the experiments on costs do, with nothing of membench in them.
 *
 *   stand_alone contention CASE SHARING THREADS     stand_alone alignment CASE OFFSET WIDTH
 *   stand_alone random-access CASE BYTES            stand_alone page-faults CASE PAGES
 *   stand_alone sustained CASE BYTES
 *
 * Prints the median of its samples, in ns per operation. Thread t runs on the tth allowed CPU. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

enum { SAMPLES = 31, PAGE = 4096, HUGE_PAGE = 2 << 20, MOST_THREADS = 64 };
static double samples[SAMPLES];
static const char *which;
static cpu_set_t allowed;
static volatile uint64_t sink;

static int is(const char *name) { return !strcmp(which, name); }

static double now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e9 + time.tv_nsec;
}

static void pin(long thread) {
    cpu_set_t one;
    CPU_ZERO(&one);
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && thread-- == 0) CPU_SET(cpu, &one);
    sched_setaffinity(0, sizeof one, &one);
}

static char *untouched(size_t bytes, int advice) {
    char *memory = mmap(NULL, bytes + 2 * HUGE_PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, bytes + 2 * HUGE_PAGE, advice);
    return memory + -(uintptr_t)memory % HUGE_PAGE;
}

/* Contention: every thread works for as long as the first does. */

enum { OPERATIONS = 8192 };
static struct {
    _Alignas(PAGE) _Atomic uint64_t word;
    pthread_spinlock_t spin;
    pthread_mutex_t mutex;
    long count;
} counters[MOST_THREADS];
static struct { _Alignas(128) atomic_int value; } arrived, finished;
static _Atomic long done[SAMPLES];
static int threads, shared;

#define UNTIL_ONE_FINISHES for (; count < OPERATIONS && finished.value <= sample; count++)

static void *contend(void *argument) {
    long thread = (long)argument;
    __typeof__(counters[0]) *mine = &counters[shared ? 0 : thread];
    pin(thread);
    /* A host tends to wake two virtual CPUs on one core, and takes a while to move them apart. */
    for (double until = now_ns() + 50e6; now_ns() < until;) continue;
    for (int sample = 0; sample < SAMPLES; sample++) {
        for (arrived.value++; arrived.value < (sample + 1) * threads;) continue;
        long count = 0;
        double began = now_ns();
        if (is("add")) UNTIL_ONE_FINISHES { mine->word++; }
        if (is("cas")) UNTIL_ONE_FINISHES {
            uint64_t old = mine->word;
            while (!atomic_compare_exchange_weak(&mine->word, &old, old + 1)) continue;
        }
        if (is("spin-lock")) UNTIL_ONE_FINISHES {
            pthread_spin_lock(&mine->spin);
            mine->count++;
            pthread_spin_unlock(&mine->spin);
        }
        if (is("mutex")) UNTIL_ONE_FINISHES {
            pthread_mutex_lock(&mine->mutex);
            mine->count++;
            pthread_mutex_unlock(&mine->mutex);
        }
        finished.value = sample + 1;
        if (thread == 0) samples[sample] = now_ns() - began;
        done[sample] += count;
    }
    return NULL;
}

static void contention(const char *sharing, int count) {
    pthread_t ids[MOST_THREADS];
    threads = count, shared = !strcmp(sharing, "same-word");
    for (long t = 0; t < threads; t++) pthread_spin_init(&counters[t].spin, PTHREAD_PROCESS_PRIVATE);
    for (long t = 0; t < threads; t++) pthread_create(&ids[t], NULL, contend, (void *)t);
    for (long t = 0; t < threads; t++) pthread_join(ids[t], NULL);
    for (int sample = 0; sample < SAMPLES; sample++) samples[sample] *= (double)threads / done[sample];
}

/* Random access: a list of indices, each drawn by itself, and made anew before every sample. */

static void random_access(size_t bytes) {
    enum { INDICES = 4096 };
    static uint32_t indices[INDICES];
    uint64_t *table = memset(untouched(bytes, MADV_HUGEPAGE), 1, bytes), words = bytes / 8, sum = 0;
    const int passes = bytes <= 16384 ? 64 : 1; /* in a larger table, a second pass would find the lines nearer */
    const int reads = is("read"), writes = is("write"), updates = is("update");
    for (int sample = -256; sample < SAMPLES; sample++) {
        for (int i = 0; i < INDICES; i++) indices[i] = random() % words;
        double began = now_ns();
        for (int pass = 0; pass < passes; pass++) {
            if (reads) for (int i = 0; i < INDICES; i++) sum += table[indices[i]];
            else if (writes) for (int i = 0; i < INDICES; i++) table[indices[i]] = 3;
            else if (updates) for (int i = 0; i < INDICES; i++) table[indices[i]]++;
#ifdef __AVX512F__
            else if (is("gather")) {
                __m512i sums = _mm512_setzero_si512();
                for (int i = 0; i < INDICES; i += 8)
                    sums += _mm512_i32gather_epi64(_mm256_loadu_si256((void *)&indices[i]), table, 8);
                sum += _mm512_reduce_add_epi64(sums);
            } else
                for (int i = 0; i < INDICES; i += 8)
                    _mm512_i32scatter_epi64(table, _mm256_loadu_si256((void *)&indices[i]), _mm512_set1_epi64(3), 8);
#endif
            sink = sum;
        }
        atomic_thread_fence(memory_order_seq_cst);
        if (sample >= 0) samples[sample] = (now_ns() - began) / passes / INDICES;
    }
}

/* Alignment: one access, again and again. */

enum { ACCESSES = 65536 };

#define TIME_ACCESSES(width)                                                                  \
    {                                                                                         \
        typedef uint64_t word __attribute__((vector_size(width), aligned(1)));                \
        volatile word *at = (word *)(memory + offset), *first = (word *)memory;               \
        volatile word *past = (word *)(memory + PAGE + offset);                               \
        for (int sample = -SAMPLES; sample < SAMPLES; sample++) {                             \
            const word stored = (word){0} + sample;                                           \
            double began = now_ns();                                                          \
            if (is("load")) for (int i = 0; i < ACCESSES; i++) (void)*at;                     \
            if (is("store")) for (int i = 0; i < ACCESSES; i++) *at = stored;                 \
            if (is("alias")) for (int i = 0; i < ACCESSES; i++) *first = stored, (void)*past; \
            if (sample >= 0) samples[sample] = (now_ns() - began) / ACCESSES;                 \
        }                                                                                     \
    }

static void alignment(int offset, int width) {
    char *memory = memset(untouched(HUGE_PAGE, MADV_HUGEPAGE), 1, HUGE_PAGE);
    if (width == 8) TIME_ACCESSES(8)
    if (width == 16) TIME_ACCESSES(16)
    if (width == 32) TIME_ACCESSES(32)
    if (width == 64) TIME_ACCESSES(64)
}

/* Page faults: a new mapping for every sample. */

static void page_faults(int huge) {
    enum { POPULATE_WRITE = 23 };
    for (int sample = 0; sample < SAMPLES; sample++) {
        char *memory = untouched(HUGE_PAGE, huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
        double began = now_ns();
        if (is("populate")) madvise(memory, HUGE_PAGE, POPULATE_WRITE);
        else for (int at = 0; at < HUGE_PAGE; at += PAGE) ((volatile char *)memory)[at] = 1;
        double filled = now_ns();
        munmap(memory, HUGE_PAGE);
        samples[sample] = (is("unmap") ? now_ns() - filled : filled - began) / (huge ? 1 : HUGE_PAGE / PAGE);
    }
}

/* Sustained: whole passes with the widest vectors. An operation is a line read or written. */

static void sustained(size_t bytes) {
    typedef uint64_t line __attribute__((vector_size(64)));
    line *a = memset(untouched(bytes, MADV_HUGEPAGE), 1, bytes), sum = {0};
    const size_t lines = bytes / sizeof(line), half = lines / 2;
    for (int sample = 0; sample < SAMPLES; sample++) {
        const line stored = (line){0} + sample;
        double began = now_ns();
        if (is("read")) for (size_t i = 0; i < lines; i++) sum ^= a[i];
        if (is("write")) for (size_t i = 0; i < lines; i++) a[i] = stored;
        if (is("copy")) for (size_t i = 0; i < half; i++) a[i] = a[half + i];
        if (is("mix")) for (size_t i = 0; i < half; i++) a[i] = stored, sum ^= a[half + i];
        for (int word = 0; word < 8; word++) sink ^= sum[word];
        samples[sample] = (now_ns() - began) / lines;
    }
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int count, char **arguments) {
    if (count < 4) return 2;
    const char *experiment = arguments[1], *value = arguments[3];
    which = arguments[2];
    sched_getaffinity(0, sizeof allowed, &allowed);
    pin(0);
    if (!strcmp(experiment, "contention")) contention(value, atoi(arguments[4]));
    if (!strcmp(experiment, "random-access")) random_access(atol(value));
    if (!strcmp(experiment, "alignment")) alignment(atoi(value), atoi(arguments[4]));
    if (!strcmp(experiment, "page-faults")) page_faults(!strcmp(value, "huge"));
    if (!strcmp(experiment, "sustained")) sustained(atol(value));
    qsort(samples, SAMPLES, sizeof *samples, ascending);
    printf("%g\n", samples[SAMPLES / 2]);
}
