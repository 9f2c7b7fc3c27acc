// Walks a scheduler's ring of fibers and sums their run times.
#include <membench.h>

struct fiber { struct fiber *next; uint64_t run_time; };
enum { FIBERS = 8192, STACK = 16384 + 64, LAPS = 4 };

static void link_ring(char *base, int64_t pitch) {
    for (uint32_t i = 0; i < FIBERS; i++) {
        struct fiber *f = (struct fiber *)(base + i * pitch);
        f->next = (struct fiber *)(base + (i * 3533 + 1201) % FIBERS * pitch);
        f->run_time = i;
    }
}

MB_SETUP {
    link_ring(MB_BUFFER(stacks), STACK);
    link_ring(MB_BUFFER(pool), 64);
}

static inline uint64_t walk(const struct fiber *f) {
    uint64_t total = 0;
    for (int i = 0; i < LAPS * FIBERS; i++, f = f->next) total += f->run_time;
    return total;
}

// Each control block lies at the base of its fiber's stack.
MB_KERNEL(slow) { return walk(MB_BUFFER(stacks)); }

// The control blocks come from one pool, and still have a line each.
MB_KERNEL(mended) { return walk(MB_BUFFER(pool)); }
