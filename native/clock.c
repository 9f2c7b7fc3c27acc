/* What Python needs to calibrate the engine's clock and to judge it. */
#include <time.h>

#include "arch/arch.h"
#include "membench.h"

#define ATTEMPTS 16
#define STEP_READS 1000000

static uint64_t system_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_RAW, &now);
    return (uint64_t)now.tv_sec * 1000000000u + (uint64_t)now.tv_nsec;
}

/* One instant on both clocks: the ticks, then the system's ns. The tightest attempt wins. */
MB_EXPORT void mb_clock_pair(uint64_t *pair) {
    uint64_t tightest = UINT64_MAX;
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t before = mb_ticks(), ns = system_ns(), width = mb_ticks() - before;
        if (width < tightest) {
            tightest = width;
            pair[0] = before + width / 2;
            pair[1] = ns;
        }
    }
}

/* The smallest advance between two readings; 0 if the clock does not advance. */
MB_EXPORT uint64_t mb_clock_step(void) {
    uint64_t smallest = 0, last = mb_ticks();
    for (int reads = 0, advances = 0; reads < STEP_READS && advances < ATTEMPTS; reads++) {
        uint64_t now = mb_ticks();
        if (now > last) {
            advances++;
            if (!smallest || now - last < smallest) smallest = now - last;
        }
        last = now;
    }
    return smallest;
}
