/* Dependent loads along one cycle through a buffer.
 *
 * The cycle is a function from position to address, a keyed permutation, so it needs no table: it is
 * linked at the speed of independent stores, and where a chase must end can be computed.
 *
 * Every kernel takes p[0], the buffer; p[1], a `cursors`; and the integers of `cycle`, in order. */
#include <string.h>

#include "kernel.h"

enum { MOST_CHAINS = 32, AHEAD = 32 };
enum { SHUFFLED, FORWARD, BACKWARD };

typedef struct {
    char *base;
    uint64_t slots;  /* pointers in the cycle */
    uint64_t pitch;  /* bytes between slots */
    uint64_t order;  /* SHUFFLED, FORWARD or BACKWARD */
    uint64_t key;    /* picks the permutation */
    uint64_t chains; /* cursors, spaced evenly round the cycle */
    uint64_t window; /* if not 0, slots are shuffled only among this many neighbours; a power of two */
    uint64_t skew;   /* if not 0, each slot moves within its pitch by a multiple of this; both powers of two */
    uint64_t steps;  /* of each chain in one call of `chase` */
} cycle;

typedef struct {
    cycle linked;    /* what the buffer holds; zero in fresh memory */
    uint64_t origin; /* the first chain's position when `steps_taken` was 0 */
    uint64_t steps_taken;
    void *at[MOST_CHAINS];
} cursors;

MB_INLINE cycle read_cycle(const mb_args *args) {
    const int64_t *n = args->n;
    return (cycle){args->p[0], n[0], n[1], n[2], n[3], n[4], n[5], n[6], n[7]};
}

/* 32 well-mixed bits: the middle of a square. */
MB_INLINE uint64_t scramble(uint64_t value, uint64_t key) {
    uint64_t spread = (value + key) * 0x9E3779B97F4A7C15u;
    return spread * spread >> 32;
}

MB_INLINE uint64_t shift_row(uint64_t row, uint64_t rows, uint64_t random) {
    row += random * rows >> 32;
    return row - (row >= rows ? rows : 0);
}

/* A permutation of 0..count-1: a Feistel network over a near-square grid. A value that lands in the
 * unfilled end of the last row goes through again, so rarely that the branch is predicted. */
MB_INLINE uint64_t permute(uint64_t index, uint64_t count, uint64_t key) {
    const int bits = (63 - __builtin_clzll(count)) / 2;
    const uint64_t mask = (1ull << bits) - 1, rows = (count + mask) >> bits;
    do {
        uint64_t column = index & mask, row = shift_row(index >> bits, rows, scramble(column, key + 0x1D8E4E27));
        column ^= scramble(row, key + 0x5BD1E995) & mask;
        index = shift_row(row, rows, scramble(column, key + 0x2545F491)) << bits | column;
    } while (index >= count);
    return index;
}

/* Window by window: all the even slots, and then all the odd ones. A line's partner in the
 * adjacent-line prefetcher is thus half a lap away, and not a free hit a moment later. */
MB_INLINE uint64_t windowed_slot(const cycle *c, uint64_t position) {
    uint64_t evens = (c->slots + 1) / 2, odd = position >= evens;
    uint64_t index = position - odd * evens, count = odd ? c->slots - evens : evens, half = c->window / 2;
    uint64_t first = index & -half, left = count - first;
    return 2 * (first + permute(index - first, left < half ? left : half, c->key + first + odd)) + odd;
}

MB_INLINE void **address(const cycle *c, uint64_t position) {
    uint64_t slot = c->order == FORWARD    ? position
                    : c->order == BACKWARD ? c->slots - 1 - position
                    : c->window > 1        ? windowed_slot(c, position)
                                           : permute(position, c->slots, c->key);
    /* Slots a page apart would share one cache set. The higher terms spread them over larger caches. */
    uint64_t within = c->skew ? (slot + (slot >> 6) + (slot >> 12)) * c->skew & (c->pitch - 1) : 0;
    return (void **)(c->base + slot * c->pitch + within);
}

MB_INLINE uint64_t chain_start(const cycle *c, uint64_t chain) { return chain * c->slots / c->chains; }

/* Where a chain stands after `steps`, which is at most one lap. */
MB_INLINE void **chain_address(const cycle *c, uint64_t origin, uint64_t start, uint64_t steps) {
    uint64_t position = origin + start + steps;
    while (position >= c->slots) position -= c->slots;
    return address(c, position);
}

/* Writes every link, in the order of the cycle. Stores trail their prefetches, so misses overlap. */
static void write_links(const cycle c) {
    void **coming[AHEAD];
    for (uint64_t position = 0; position < c.slots + AHEAD; position++) {
        if (position >= AHEAD) *coming[position % AHEAD] = coming[(position + 1) % AHEAD];
        coming[position % AHEAD] = address(&c, position < c.slots ? position : 0);
        __builtin_prefetch(coming[position % AHEAD], 1);
    }
}

/* Links the cycle and places the cursors. If the last point left this very cycle in the buffer, they
 * carry on from where it stopped, since the lines behind it are in the caches. */
MB_PORTABLE_KERNEL(chase_link) {
    const cycle c = read_cycle(args);
    cycle links = c;
    cursors *kept = args->p[1];
    links.chains = links.steps = 0;
    if (memcmp(&kept->linked, &links, sizeof links)) {
        write_links(c);
        *kept = (cursors){.linked = links};
    }
    kept->origin = (kept->origin + kept->steps_taken) % c.slots;
    kept->steps_taken = 0;
    for (uint64_t chain = 0; chain < c.chains; chain++)
        kept->at[chain] = chain_address(&c, kept->origin, chain_start(&c, chain), 0);
    return 0;
}

/* Leaves the caches as one lap of the chase would, many times sooner: the same lines in the same
 * order, from computed addresses. */
MB_PORTABLE_KERNEL(chase_warm) {
    const cycle c = read_cycle(args);
    const uint64_t origin = ((const cursors *)args->p[1])->origin;
    uint64_t starts[MOST_CHAINS + 1], issued = 0;
    void *volatile *coming[AHEAD];
    for (int i = 0; i < AHEAD; i++) coming[i] = address(&c, origin);
    for (uint64_t chain = 0; chain <= c.chains; chain++) starts[chain] = chain_start(&c, chain);
    for (uint64_t step = 0; issued < c.slots; step++) {
        for (uint64_t chain = 0; chain < c.chains; chain++) {
            if (starts[chain] + step >= starts[chain + 1]) continue;
            (void)*coming[issued % AHEAD]; /* a prefetch alone may be dropped */
            coming[issued % AHEAD] = chain_address(&c, origin, starts[chain], step);
            __builtin_prefetch((const void *)coming[issued++ % AHEAD]);
        }
    }
    for (int i = 0; i < AHEAD; i++) (void)*coming[i];
    return 0;
}

MB_INLINE void follow(cursors *kept, int chains, uint64_t steps) {
    void *at[MOST_CHAINS];
#pragma GCC unroll 32
    for (int chain = 0; chain < chains; chain++) at[chain] = kept->at[chain];
    /* One load instruction for each chain: a prefetcher that tracks instructions must see the true stride. */
#pragma GCC unroll 1
    for (uint64_t step = 0; step < steps; step++) {
#pragma GCC unroll 32
        for (int chain = 0; chain < chains; chain++) at[chain] = *(void *volatile *)at[chain];
    }
#pragma GCC unroll 32
    for (int chain = 0; chain < chains; chain++) kept->at[chain] = at[chain];
    kept->steps_taken += steps;
}

/* A loop for each number of chains, so that the cursors stay in registers as far as there are any. */
#define FOLLOW_1(chains) \
    case chains: follow(args->p[1], chains, c.steps); break;
#define FOLLOW_4(n) FOLLOW_1(n) FOLLOW_1(n + 1) FOLLOW_1(n + 2) FOLLOW_1(n + 3)
#define FOLLOW_16(n) FOLLOW_4(n) FOLLOW_4(n + 4) FOLLOW_4(n + 8) FOLLOW_4(n + 12)

MB_PORTABLE_KERNEL(chase) {
    const cycle c = read_cycle(args);
    switch (c.chains) { FOLLOW_16(1) FOLLOW_16(17) }
    return 0;
}

/* Returns the steps taken by each chain, or 0 unless all of them stand where that many steps lead. */
MB_PORTABLE_KERNEL(chase_check) {
    const cycle c = read_cycle(args);
    const cursors *kept = args->p[1];
    for (uint64_t chain = 0; chain < c.chains; chain++)
        if (kept->at[chain] != chain_address(&c, kept->origin, chain_start(&c, chain), kept->steps_taken % c.slots))
            return 0;
    return kept->steps_taken;
}

/* Flushes the first line of each pitch. */
MB_PORTABLE_KERNEL(chase_evict) {
    const cycle c = read_cycle(args);
    for (uint64_t slot = 0; slot < c.slots; slot++) {
#if defined(__x86_64__)
        mb_line_clflush(c.base + slot * c.pitch);
#else
        mb_line_dc_civac(c.base + slot * c.pitch);
#endif
    }
    return 0;
}
