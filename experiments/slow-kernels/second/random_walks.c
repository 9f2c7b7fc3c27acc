// Takes sixteen random walks on a graph of out-degree 16 and sums the vertices where they end.
#include <membench.h>

enum { DEGREE = 16, WALKS = 16, STEPS = 512 };

static inline uint32_t step(const uint32_t *edges, uint32_t vertex, uint8_t coin) {
    return edges[(uint64_t)vertex * DEGREE + coin % DEGREE];
}

MB_KERNEL(slow) {
    const uint32_t *edges = MB_BUFFER(edges);
    const uint8_t *coin = MB_BUFFER(coin);
    uint64_t sum = 0;
    for (int w = 0; w < WALKS; w++) {
        uint32_t vertex = w * 1000;
        for (int s = 0; s < STEPS; s++) vertex = step(edges, vertex, coin[w * STEPS + s]);
        sum += vertex;
    }
    return sum;
}

// The walks advance together, so their misses overlap.
MB_KERNEL(mended) {
    const uint32_t *edges = MB_BUFFER(edges);
    const uint8_t *coin = MB_BUFFER(coin);
    uint32_t vertex[WALKS];
    uint64_t sum = 0;
    for (int w = 0; w < WALKS; w++) vertex[w] = w * 1000;
    for (int s = 0; s < STEPS; s++)
        for (int w = 0; w < WALKS; w++) vertex[w] = step(edges, vertex[w], coin[w * STEPS + s]);
    for (int w = 0; w < WALKS; w++) sum += vertex[w];
    return sum;
}
