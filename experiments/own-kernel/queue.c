/* For --team --threads 2: thread 0 sends ITEMS numbers through a ring to thread 1. */
#include <membench.h>
#include <stdatomic.h>

enum { ITEMS = 10000, WORDS_APART = 16 };

MB_KERNEL(queue) {
    _Atomic uint64_t *sent = MB_BUFFER(ends), *taken = sent + WORDS_APART;
    uint64_t *ring = MB_BUFFER(ring), slots = MB_COUNT(ring, uint64_t), sum = 0;
    if (MB_THREAD == 0)
        for (uint64_t at = *sent, end = at + ITEMS; at < end; at++) {
            while (at - atomic_load_explicit(taken, memory_order_acquire) == slots) {}
            ring[at % slots] = at;
            atomic_store_explicit(sent, at + 1, memory_order_release);
        }
    if (MB_THREAD == 1)
        for (uint64_t at = *taken, end = at + ITEMS; at < end; at++) {
            while (atomic_load_explicit(sent, memory_order_acquire) == at) {}
            sum += ring[at % slots];
            atomic_store_explicit(taken, at + 1, memory_order_release);
        }
    return sum;
}
