/* One operation on each line of n[0] bytes at p[0], whose lines are n[1] bytes. */
#include "arch/cpu_features.h"
#include "kernel.h"

/* The lines are counted from an aligned address, so that a partly covered last line is included. */
#define EACH_LINE(line)                                                                     \
    const int64_t line_bytes = args->n[1];                                                  \
    char *const end = (char *)args->p[0] + args->n[0];                                      \
    for (char *line = (char *)args->p[0] - (uintptr_t)args->p[0] % line_bytes; line < end; line += line_bytes)

#define LINE_KERNEL(instruction)                      \
    MB_PORTABLE_KERNEL(instruction) {                 \
        EACH_LINE(line) mb_line_##instruction(line);  \
        return 0;                                     \
    }

#if defined(__x86_64__)
LINE_KERNEL(clflush)
LINE_KERNEL(clflushopt)
LINE_KERNEL(clwb)

static mb_kernel *fastest_flush;

__attribute__((constructor)) static void choose_flush(void) {
    fastest_flush = mb_has_feature("clflushopt") ? mb_clflushopt : mb_clflush;
}

MB_PORTABLE_KERNEL(flush) { return fastest_flush(args); }
#else
LINE_KERNEL(dc_civac)
LINE_KERNEL(dc_cvac)

MB_PORTABLE_KERNEL(flush) { return mb_dc_civac(args); }
#endif

/* Leaves each line modified in this core's cache, with its contents unchanged. */
MB_PORTABLE_KERNEL(dirty) {
    EACH_LINE(line) *(volatile char *)line = *(volatile char *)line;
    return 0;
}

MB_INLINE void mb_hint_load(const void *line) { (void)*(const volatile char *)line; }

/* Asks for each line, with n[2] idle instructions between requests. */
#define PREFETCH_KERNEL(hint)                \
    MB_PORTABLE_KERNEL(prefetch_##hint) {    \
        const int64_t gap = args->n[2];      \
        uint64_t chain = 1;                  \
        if (gap == 0) {                      \
            EACH_LINE(line) mb_hint_##hint(line); \
            return 0;                        \
        }                                    \
        EACH_LINE(line) {                    \
            mb_hint_##hint(line);            \
            chain = mb_idle(chain, gap);     \
        }                                    \
        return 0;                            \
    }

PREFETCH_KERNEL(load)
PREFETCH_KERNEL(t0)
PREFETCH_KERNEL(t1)
PREFETCH_KERNEL(t2)
PREFETCH_KERNEL(nta)
PREFETCH_KERNEL(write)

/* Dependent loads of one random line in each of n[0] blocks of n[1] bytes (a power of two), taken
 * n[2] blocks apart: too sparse for a hardware prefetcher to help. p[1] holds the random state.
 * Returns the sum of the bytes loaded. */
MB_PORTABLE_KERNEL(probe) {
    const unsigned char *memory = args->p[0];
    const uint64_t blocks = args->n[0], block_bytes = args->n[1], skip = args->n[2];
    uint64_t *state = args->p[1];
    uint64_t random = *state, block = 0, loaded = 0, sum = 0, zero = 0;
    __asm__ volatile("" : "+r"(zero));
    for (uint64_t i = 0; i < blocks; i++) {
        random = random * 6364136223846793005u + 1442695040888963407u;
        block += block + skip < blocks ? skip : skip - blocks;
        loaded = memory[block * block_bytes + (random >> 40 & (block_bytes - 1)) + (loaded & zero)];
        sum += loaded;
    }
    *state = random;
    return sum;
}
