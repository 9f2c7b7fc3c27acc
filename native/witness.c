/* A chain of dependent instructions gives the core's clock, whatever a sibling hardware thread does.
 * No-ops need every issue slot, so fewer of them retire per cycle while a sibling runs. */
#include "witness.h"

#include <math.h>
#include <sched.h>
#include <sys/resource.h>
#include <time.h>

#include "arch/arch.h"

#define CHAIN_LAPS 64
#define NO_OP_LAPS 192
#define STREAK 4              /* readings that must agree before their width counts as steady */
#define AGREEMENT 0.02
#define MOST_LOST_SHARE 0.02  /* of a pass's time */
#define JITTER_NS 20000       /* less, without a context switch, is no sign of the hypervisor */

static __attribute__((noinline)) double chain_ticks(int64_t laps) {
    uint64_t chain = 3, start = mb_ticks();
    for (; laps > 0; laps--) chain = mb_chain_lap(chain);
    return (double)(mb_ticks() - start);
}

#ifdef MB_NO_OPS_PER_LAP
static __attribute__((noinline)) double no_op_ticks(int64_t laps) {
    uint64_t start = mb_ticks();
    for (; laps > 0; laps--) mb_no_op_lap();
    return (double)(mb_ticks() - start);
}
#endif

static double cycles_per_tick(int64_t laps, double overhead) {
    const double ticks = chain_ticks(laps) - overhead;
    return ticks > 0 ? laps * MB_CYCLES_PER_LAP / ticks : 0;
}

/* The clock is read on both sides of the no-ops, and the faster reading counts. An interrupt can only slow a
 * chain, and a step of the clock between the two, as after AMX work, then cannot make the core seem wider. */
static void read_core(const mb_witness *witness, mb_observation *seen) {
    const int64_t laps = CHAIN_LAPS * witness->length;
    chain_ticks(1); /* the pass may have evicted this code */
    const double overhead = fmin(chain_ticks(0), chain_ticks(0));
    double clock = cycles_per_tick(laps, overhead);
    seen->width = 0;
#ifdef MB_NO_OPS_PER_LAP
    const int64_t no_op_laps = NO_OP_LAPS * witness->length;
    no_op_ticks(1);
    /* A sibling outlasts two attempts, and an interrupt does not. */
    for (int attempt = 0; attempt < 2 && seen->width <= witness->least_width; attempt++) {
        const double ticks = no_op_ticks(no_op_laps) - overhead;
        clock = fmax(clock, cycles_per_tick(laps, overhead));
        if (ticks * clock > 0) seen->width = fmax(seen->width, no_op_laps * MB_NO_OPS_PER_LAP / (ticks * clock));
    }
#else
    clock = fmax(clock, cycles_per_tick(laps, overhead));
#endif
    seen->ghz = clock * witness->ticks_per_ns;
}

static mb_observation observe(const mb_witness *witness) {
    mb_observation seen;
    read_core(witness, &seen);
    struct rusage usage;
    struct timespec cpu_time;
    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu_time);
    seen.ticks = mb_ticks();
    seen.cpu_ns = (uint64_t)cpu_time.tv_sec * 1000000000u + (uint64_t)cpu_time.tv_nsec;
    seen.switches = (uint64_t)(usage.ru_nivcsw + (witness->may_sleep ? 0 : usage.ru_nvcsw));
    seen.sleeps = (uint64_t)usage.ru_nvcsw;
    seen.faults = (uint64_t)(usage.ru_minflt + usage.ru_majflt);
    return seen;
}

static int lost_cpu(const mb_witness *witness, const mb_observation *before, const mb_observation *after) {
    const double wall_ns = (double)(after->ticks - before->ticks) / witness->ticks_per_ns;
    const double lost_ns = wall_ns - (double)(after->cpu_ns - before->cpu_ns);
    if (lost_ns <= MOST_LOST_SHARE * wall_ns) return 0;
    const int slept = witness->hides_sleep || after->sleeps != before->sleeps;
    return after->switches != before->switches || (lost_ns > JITTER_NS && !(witness->may_sleep && slept));
}

/* A core that is its own gives one width again and again; a shared one scatters. */
static void follow_streak(mb_watch *watch, double width) {
    if (fabs(width - watch->streak_width) > AGREEMENT * width) {
        watch->streak_width = width;
        watch->streak = 0;
    }
    if (++watch->streak >= STREAK)
        watch->witness->steady_width = fmax(watch->witness->steady_width, fmin(width, watch->streak_width));
}

void mb_watch_begin(mb_watch *watch, mb_witness *witness) {
    *watch = (mb_watch){.witness = witness, .last = observe(witness)};
}

void mb_watch_resume(mb_watch *watch) { watch->last = observe(watch->witness); }

mb_reading mb_watch_read(mb_watch *watch) {
    mb_witness *witness = watch->witness;
    const mb_observation before = watch->last, after = observe(witness);
    const double width = fmin(before.width, after.width);
    uint32_t troubles = 0;
    if (lost_cpu(witness, &before, &after)) troubles |= MB_LOST_CPU;
    if (width < witness->least_width) troubles |= MB_SHARED_CORE;
    if (after.faults != before.faults && !witness->may_fault) troubles |= MB_FAULTED;
    if (sched_getcpu() != witness->cpu) troubles |= MB_MIGRATED;

    follow_streak(watch, after.width);
    witness->watched_ticks += after.ticks - before.ticks;
    if (!(troubles & (MB_LOST_CPU | MB_SHARED_CORE))) witness->undisturbed_ticks += after.ticks - before.ticks;
    watch->last = after;
    return (mb_reading){(float)((before.ghz + after.ghz) / 2), witness->least_width ? (float)width : 0, troubles};
}
