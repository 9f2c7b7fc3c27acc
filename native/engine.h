/* What membench/engine/cpu/team.py and the engine share. The engine knows no kernel by name. */
#ifndef MB_ENGINE_H
#define MB_ENGINE_H

#include <semaphore.h>

#include "counters.h"
#include "membench.h"
#include "witness.h"

/* A step's record of one sample; the counter differences follow. */
enum { MB_START, MB_END, MB_CALLS, MB_RESULT, MB_COUNTED_FROM, MB_LONGEST, MB_RECORD_WORDS };

typedef struct {
    mb_kernel *kernel;
    mb_args args;
    uint64_t calls;
    uint64_t period_ticks; /* in a window, the time from one call's start to the next; 0 is no wait */
    int32_t phase;
    int32_t background;
    int64_t joins;     /* its records are an earlier step's, to which it adds */
    uint64_t *records; /* one for each sample, and one for lead-ins */
} mb_step;

typedef struct {
    int32_t timed;
    int32_t foreground_steps; /* how many steps the background ones wait for; 0 if none do */
} mb_phase;

/* Teams in different processes take turns on the same CPUs. Each thread hands a baton to its successor. */
typedef struct mb_baton {
    volatile int64_t is_held;
    struct mb_baton *next;
    /* Process groups with threads of a user's, which must be stopped outside their turn; otherwise 0. */
    int32_t group_before, group_after;
    sem_t arrived;
} mb_baton;

typedef struct {
    const mb_step *steps; /* in phase order */
    int64_t step_count;
    const mb_counters *counters; /* NULL when nothing is counted */
    mb_reading *readings;   /* one for each sample */
    mb_witness *witness;
    volatile int64_t *progress; /* the phase of its latest step, and how many steps it has begun */
    mb_baton *baton;            /* NULL if it runs alone */
} mb_lane;

/* A load without a break: each pass is a window of time, for which every timed step repeats its kernel. */
typedef struct {
    uint64_t window_ticks;       /* 0 in any other program */
    uint64_t total_ticks;        /* the passes end after this long */
    uint64_t least_window_ticks; /* of a window that is cut short */
    volatile int64_t stopped;    /* the caller sets this to end the load early, and keep its last window */
} mb_lasting;

typedef struct {
    const mb_phase *phases;
    int64_t phase_count;
    const mb_lane *lanes; /* one for each thread */
    int64_t least_samples, most_samples;
    int64_t turns;           /* that add up to one sample */
    int64_t lead_in;         /* unrecorded passes at the start of each turn, and one more in half of them */
    int64_t summed_passes;   /* that follow in each turn */
    int64_t warm_passes;     /* unrecorded, at the start and again after a disturbance */
    uint64_t warm_ticks;     /* the first of them go on for at least this long */
    uint64_t budget_ticks;   /* no sample beyond the least starts once the samples have taken this long */
    uint64_t wait_ticks; /* for this long, warming goes on until its passes are undisturbed */
    uint64_t lead_ticks;     /* how far ahead the barrier sets a timed phase's start */
    uint64_t long_ticks;     /* a pass this long does not notice that it began with cold caches */
    mb_lasting lasting;
    int64_t samples_done;    /* written by the engine, as are the next */
    uint64_t waited_ticks;   /* the part of that time that was spent */
    uint64_t own_ticks;      /* of all the turns */
} mb_program;

typedef struct mb_team mb_team;

/* One sleeping thread pinned to each CPU; NULL, with errno set, on failure.
 * The eventfd `done` is signalled each time a program ends. With `stay_awake`, a thread of idle priority
 * spins on each CPU between programs: a host may wake two sleeping CPUs on one hardware thread. */
MB_EXPORT mb_team *mb_team_create(const int32_t *cpus, int64_t threads, int done, int stay_awake);
MB_EXPORT int64_t mb_team_tid(const mb_team *team, int64_t thread);
MB_EXPORT void mb_team_start(mb_team *team, mb_program *program);
/* Ends the running program as soon as its kernels return. The team runs no other afterwards. */
MB_EXPORT void mb_team_cancel(mb_team *team);
MB_EXPORT void mb_team_destroy(mb_team *team);

#endif
