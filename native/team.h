/* The state that a team's threads share. */
#ifndef MB_TEAM_H
#define MB_TEAM_H

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "engine.h"

/* Far enough apart that neither a line nor the adjacent-line prefetcher couples two fields. */
#define MB_APART _Alignas(256)

typedef struct {
    mb_team *team;
    pthread_t handle, spinner;
    sem_t wake, spin;
    bool has_spinner;
    atomic_bool resting; /* the spinner runs while this holds */
    int32_t tid;
} mb_worker;

struct mb_team {
    int64_t threads;
    mb_worker *workers;
    mb_program *program; /* NULL tells the workers to exit */
    sem_t ready;
    int done;
    volatile int32_t cancel;
    atomic_bool closing;

    MB_APART atomic_int_fast64_t arrived;
    MB_APART atomic_uint_fast64_t generation;
    uint64_t released_at;
    MB_APART atomic_int_fast64_t foreground_ended;
    MB_APART atomic_uint votes[2]; /* passes use them in turn */
    MB_APART atomic_int_fast64_t running;
};

void mb_run_lane(mb_team *team, int64_t thread);

#endif
