// Updates a game engine's first network layer: each move adds one weight row and subtracts another.
#include <membench.h>

typedef int16_t lanes __attribute__((vector_size(64), aligned(2), may_alias));
enum { VECTORS = 16, FEATURES = 24, PLIES = 8 };

static inline uint64_t play(const mb_args *args) {
    const lanes *weights = MB_BUFFER(weights);
    lanes *stack = MB_BUFFER(stack);
    const uint8_t *moves = MB_BUFFER(moves);
    for (int64_t m = 0; m < MB_COUNT(moves, uint8_t) / 2; m++) {
        const lanes *added = weights + moves[2 * m] % FEATURES * VECTORS;
        const lanes *removed = weights + moves[2 * m + 1] % FEATURES * VECTORS;
        const lanes *before = stack + m % PLIES * VECTORS;
        lanes *after = stack + (m + 1) % PLIES * VECTORS;
        for (int v = 0; v < VECTORS; v++) after[v] = before[v] + added[v] - removed[v];
    }
    return stack[0][0];
}

// The buffers start 16 bytes into a line, as malloc leaves them.
MB_KERNEL(slow) { return play(args); }

// The mend is in the options: aligned buffers.
MB_KERNEL(mended) { return play(args); }
