// Advances the least path costs of a 256-state hidden Markov model by eight steps.
#include <membench.h>

enum { STATES = 256, STEPS = 8 };

static inline uint64_t advance(const int32_t *transition, int32_t *cost, int pitch) {
    int32_t next[STATES];
    for (int step = 0; step < STEPS; step++) {
        for (int to = 0; to < STATES; to++) {
            int32_t best = INT32_MAX;
            for (int from = 0; from < STATES; from++) {
                int32_t candidate = cost[from] + transition[from * pitch + to];
                best = candidate < best ? candidate : best;
            }
            next[to] = best;
        }
        for (int s = 0; s < STATES; s++) cost[s] = next[s];
    }
    return cost[0];
}

// The pitch is a property of the loaded model, so it is known only at run time.
static __attribute__((noipa)) uint64_t decode(const mb_args *args, int pitch) {
    return advance(MB_BUFFER(transition), MB_BUFFER(cost), pitch);
}

MB_KERNEL(slow) { return decode(args, STATES); }

// One line of padding after each row.
MB_KERNEL(mended) { return decode(args, STATES + 16); }
