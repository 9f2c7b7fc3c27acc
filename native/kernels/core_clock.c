#include "kernel.h"

/* n[0] x 64 dependent one-cycle additions, so that their time gives the core's clock. */
MB_PORTABLE_KERNEL(core_clock) {
    uint64_t chain = 1;
    for (int64_t left = args->n[0]; left > 0; left--) {
#pragma GCC unroll 64
        for (int add = 0; add < 64; add++) chain = mb_dependent_add(chain);
    }
    return chain;
}
