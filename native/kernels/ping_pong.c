/* Two threads take turns to raise a counter, on one line after another.
 *
 * p[0] is the first line, zero at first; n[0] is the number of lines, n[1] the bytes between them,
 * n[2] the round trips on each, n[3] 0 for the thread that serves and 1 for the one that returns.
 * Each kernel returns the round trips that it completed. */
#include <stdatomic.h>
#include <stdbool.h>

#include "kernel.h"

typedef _Atomic uint64_t counter;

/* The spins have no `pause`, which on some CPUs lasts longer than the transfer. False once cancelled. */
MB_INLINE bool await(const mb_args *args, counter *word, uint64_t value) {
    while (atomic_load_explicit(word, memory_order_acquire) != value)
        if (*args->cancel) return false;
    return true;
}

MB_INLINE bool swap_up(const mb_args *args, counter *word, uint64_t from) {
    for (uint64_t seen = from;; seen = from) {
        if (atomic_compare_exchange_strong_explicit(word, &seen, from + 1, memory_order_relaxed, memory_order_relaxed))
            return true;
        if (*args->cancel) return false;
    }
}

/* With `swap`, both threads write one word. Without, each writes its own, half the pitch apart. */
MB_INLINE uint64_t rally(const mb_args *args, bool swap) {
    const uint64_t lines = args->n[0], pitch = args->n[1], trips = args->n[2], returns = args->n[3] != 0;
    uint64_t completed = 0;
    for (uint64_t line = 0; line < lines; line++) {
        char *first = (char *)args->p[0] + line * pitch;
        counter *served = (counter *)first, *returned = swap ? served : (counter *)(first + pitch / 2);
        counter *mine = returns ? returned : served, *theirs = returns ? served : returned;
        for (uint64_t turn = returns; turn < 2 * trips; turn += 2, completed++) {
            if (!(swap ? swap_up(args, mine, turn) : await(args, theirs, turn))) return completed;
            if (!swap) atomic_store_explicit(mine, turn + 1, memory_order_release);
        }
        if (!returns && !await(args, theirs, 2 * trips)) return completed;
    }
    return completed;
}

MB_PORTABLE_KERNEL(ping_pong_cas) { return rally(args, true); }
MB_PORTABLE_KERNEL(ping_pong_store_load) { return rally(args, false); }

MB_PORTABLE_KERNEL(ping_pong_reset) {
    for (int64_t word = 0; word < 2 * args->n[0]; word++)
        atomic_store_explicit((counter *)((char *)args->p[0] + word * (args->n[1] / 2)), 0, memory_order_relaxed);
    return 0;
}
