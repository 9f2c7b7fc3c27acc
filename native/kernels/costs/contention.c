/* Threads raise counters, atomically or under a lock, until the first of them has done its quota.
 * So all of them compete for the whole of the time, however unfair the hardware is.
 *
 * p[0] is an array of counters, and p[1] the word that tells the threads to stop; all are zero at first.
 * n[0] is the bytes between counters, or 0 where they are packed. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "kernel.h"

typedef struct {
    _Atomic uint64_t count;
} atomic_counter;

typedef struct {
    _Atomic uint32_t held;
    uint32_t count;
} spin_counter;

/* On Linux, a mutex of zeros is a default one, unlocked. */
typedef struct {
    pthread_mutex_t mutex;
    uint64_t count;
} mutex_counter;

MB_INLINE void raise_add(atomic_counter *counter) { atomic_fetch_add(&counter->count, 1); }

MB_INLINE void raise_cas(atomic_counter *counter) {
    uint64_t seen = atomic_load_explicit(&counter->count, memory_order_relaxed);
    while (!atomic_compare_exchange_weak(&counter->count, &seen, seen + 1)) continue;
}

/* A waiter only reads, so that it does not take the line from the holder again and again. */
MB_INLINE void raise_spin_lock(spin_counter *counter) {
    while (atomic_exchange_explicit(&counter->held, 1, memory_order_acquire))
        while (atomic_load_explicit(&counter->held, memory_order_relaxed)) mb_spin_hint();
    counter->count++;
    atomic_store_explicit(&counter->held, 0, memory_order_release);
}

MB_INLINE void raise_mutex(mutex_counter *counter) {
    pthread_mutex_lock(&counter->mutex);
    counter->count++;
    pthread_mutex_unlock(&counter->mutex);
}

MB_INLINE void *counter_at(const mb_args *args, int64_t index, int64_t size) {
    return (char *)args->p[0] + index * (args->n[0] ? args->n[0] : size);
}

/* contention_<name> raises counter n[1], at most n[2] times, and returns how often it did.
 * contention_<name>_collect returns the sum of the first n[1] counters, and makes all ready again. */
#define KERNELS(name, type)                                                           \
    MB_PORTABLE_KERNEL(contention_##name) {                                           \
        type *counter = counter_at(args, args->n[1], sizeof(type));                   \
        atomic_bool *stop = args->p[1];                                               \
        const int64_t quota = args->n[2];                                             \
        int64_t done = 0;                                                             \
        do raise_##name(counter);                                                     \
        while (++done < quota && !atomic_load_explicit(stop, memory_order_relaxed));  \
        if (done == quota) atomic_store_explicit(stop, true, memory_order_relaxed);   \
        return done;                                                                  \
    }                                                                                 \
    MB_PORTABLE_KERNEL(contention_##name##_collect) {                                 \
        uint64_t sum = 0;                                                             \
        for (int64_t index = 0; index < args->n[1]; index++) {                        \
            type *counter = counter_at(args, index, sizeof(type));                    \
            sum += counter->count;                                                    \
            counter->count = 0;                                                       \
        }                                                                             \
        atomic_store((atomic_bool *)args->p[1], false);                               \
        return sum;                                                                   \
    }

KERNELS(add, atomic_counter)
KERNELS(cas, atomic_counter)
KERNELS(spin_lock, spin_counter)
KERNELS(mutex, mutex_counter)
