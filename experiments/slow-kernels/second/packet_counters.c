// Counts packets and bytes for each worker, in counters that a monitor may read at any time.
#include <membench.h>
#include <stdatomic.h>

struct counters { _Atomic uint64_t packets, bytes; };

static inline uint64_t account(const mb_args *args, struct counters *mine) {
    const uint16_t *length = MB_BUFFER(length);
    int64_t share = MB_COUNT(length, uint16_t) / MB_THREADS;
    for (int64_t i = MB_THREAD * share; i < (MB_THREAD + 1) * share; i++) {
        atomic_fetch_add_explicit(&mine->packets, 1, memory_order_relaxed);
        atomic_fetch_add_explicit(&mine->bytes, length[i], memory_order_relaxed);
    }
    return 0;
}

MB_KERNEL(slow) { return account(args, (struct counters *)MB_BUFFER(stats) + MB_THREAD); }

// The workers' counters lie 256 bytes apart.
MB_KERNEL(mended) { return account(args, (struct counters *)MB_BUFFER(stats) + 16 * MB_THREAD); }
