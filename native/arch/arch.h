/* Clock, fences, flushes and prefetches: what differs between architectures. */
#ifndef MB_ARCH_H
#define MB_ARCH_H

#include <stdint.h>

#define MB_INLINE static inline __attribute__((always_inline))

#if defined(__x86_64__)
#include "x86_64.h"
#elif defined(__aarch64__)
#include "aarch64.h"
#else
#error "membench supports x86-64 and aarch64"
#endif

/* `count` instructions of delay that touch no memory. Each depends on the last, so a wide
 * core cannot retire several in one cycle. */
MB_INLINE uint64_t mb_idle(uint64_t chain, int64_t count) {
    /* Unrolled, so that the adds set the pace and the loop's branches do not. */
    for (int64_t fours = count >> 2; fours > 0; fours--)
        chain = mb_dependent_add(mb_dependent_add(mb_dependent_add(mb_dependent_add(chain))));
    if (count & 2) chain = mb_dependent_add(mb_dependent_add(chain));
    if (count & 1) chain = mb_dependent_add(chain);
    return chain;
}

#endif
