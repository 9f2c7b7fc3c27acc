/* Each thread counts in its own word of one line. The mended form gives each a line. */
#include <membench.h>
#include <stdatomic.h>

static inline void count(atomic_uint_fast64_t *counter) {
    for (int i = 0; i < 50000; i++) atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

MB_KERNEL(slow) {
    count((atomic_uint_fast64_t *)MB_BUFFER(counters) + MB_THREAD);
    return 0;
}

MB_KERNEL(mended) {
    count((atomic_uint_fast64_t *)MB_BUFFER(counters) + 16 * MB_THREAD);
    return 0;
}
