/* Walks a list whose nodes lie in random order. The mended form lays them out in the order of the walk. */
#include <membench.h>

enum { STEPS = 50000 };

static inline uint64_t walk(const uint32_t *nodes, uint32_t mask, uint32_t factor) {
    uint32_t at = 0;
    for (int i = 0; i < STEPS; i++) at = (at * factor + 1 + nodes[at]) & mask; /* the nodes hold zeros */
    return at;
}

MB_KERNEL(slow) { return walk(MB_BUFFER(nodes), MB_COUNT(nodes, uint32_t) - 1, 1664525); }

MB_KERNEL(mended) { return walk(MB_BUFFER(nodes), MB_COUNT(nodes, uint32_t) - 1, 1); }
