/* The one timing loop: phases behind a spin barrier, repeated once per sample. */
#include <stdbool.h>
#include <sys/resource.h>
#include <time.h>

#include "arch/arch.h"
#include "team.h"

#define READING_WORDS (2 + MB_MAX_EVENTS)

/* Waits for every thread, and gives them all the same time of release. False once cancelled. */
static bool barrier(mb_team *team, uint64_t *released_at) {
    uint64_t generation = atomic_load_explicit(&team->generation, memory_order_relaxed);
    if (atomic_fetch_add(&team->arrived, 1) == team->threads - 1) {
        atomic_store_explicit(&team->arrived, 0, memory_order_relaxed);
        atomic_store_explicit(&team->foreground_ended, 0, memory_order_relaxed);
        team->released_at = mb_ticks();
        atomic_store_explicit(&team->generation, generation + 1, memory_order_release);
    }
    while (atomic_load_explicit(&team->generation, memory_order_acquire) == generation) {
        if (team->cancel) return false;
        mb_spin_hint();
    }
    *released_at = team->released_at;
    return !team->cancel;
}

/* News of the release reaches the cores at different times, so they start by the clock instead.
 * A clock that disagrees with the releasing core's gives a large difference, and no wait. */
static void await_start(uint64_t released_at, uint64_t lead_ticks) {
    while (mb_ticks() - released_at < lead_ticks) continue;
}

static void note_usage(uint64_t *usage) {
    struct rusage resources;
    struct timespec cpu_time;
    getrusage(RUSAGE_THREAD, &resources);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu_time);
    usage[MB_WALL_TICKS] = mb_ticks();
    usage[MB_CPU_NS] = (uint64_t)cpu_time.tv_sec * 1000000000u + (uint64_t)cpu_time.tv_nsec;
    usage[MB_SWITCHES] = (uint64_t)(resources.ru_nivcsw + resources.ru_nvcsw);
}

static void run_step(mb_team *team, const mb_step *step, mb_phase phase, const mb_counters *counters,
                     int64_t sample) {
    mb_kernel *kernel = step->kernel;
    const mb_args *args = &step->args;
    uint64_t before[READING_WORDS], after[READING_WORDS];
    uint64_t calls = step->calls, result = 0, start, end;
    if (counters) mb_counters_read(counters, before);

    mb_fence();
    if (step->background) {
        start = mb_ticks();
        for (calls = 1;; calls++) {
            result = kernel(args);
            if (team->cancel ||
                atomic_load_explicit(&team->foreground_ended, memory_order_relaxed) >= phase.foreground_steps)
                break;
        }
    } else {
        start = mb_ticks();
        for (uint64_t left = calls; left; left--) result = kernel(args);
    }
    mb_fence(); /* buffered stores belong to the step */
    end = mb_ticks();

    if (team->cancel) return; /* Python may have stopped waiting, and closed the counters */
    if (counters) mb_counters_read(counters, after);
    if (phase.foreground_steps && !step->background) atomic_fetch_add(&team->foreground_ended, 1);

    int64_t reading_words = counters ? 2 + counters->events : 0;
    uint64_t *record = step->records + sample * (MB_RECORD_WORDS + reading_words);
    record[MB_START] = start;
    record[MB_END] = end;
    record[MB_CALLS] = calls;
    record[MB_RESULT] = result;
    for (int64_t word = 0; word < reading_words; word++)
        record[MB_RECORD_WORDS + word] = after[word] - before[word];
}

static bool run_sample(mb_team *team, const mb_program *program, const mb_lane *lane, int64_t sample) {
    int64_t next = 0;
    for (int64_t index = 0; index < program->phase_count; index++) {
        mb_phase phase = program->phases[index];
        bool has_step = next < lane->step_count && lane->steps[next].phase == index;
        mb_step step; /* a copy on the stack, so that no miss on it is timed */
        if (has_step) {
            step = lane->steps[next++];
            step.args.cancel = &team->cancel;
        }
        uint64_t released_at;
        if (!barrier(team, &released_at)) return false;
        if (!has_step) continue;
        if (phase.timed) await_start(released_at, program->lead_ticks);
        run_step(team, &step, phase, phase.timed ? lane->counters : NULL, sample);
    }
    return true;
}

void mb_run_lane(mb_team *team, int64_t thread) {
    const mb_program program = *team->program;
    const mb_lane lane = program.lanes[thread];
    uint64_t began, now;
    if (!barrier(team, &began)) return;
    note_usage(lane.usage);
    const uint64_t woke = began;
    for (int64_t done = 0; done < program.most_samples;) {
        if (!run_sample(team, &program, &lane, done) || !barrier(team, &now)) return;
        if (done == 0 && now - woke < program.warm_ticks && now != began) { /* a clock may stand still */
            began = now;
            continue;
        }
        done++;
        note_usage(lane.usage + done * MB_USAGE_WORDS);
        if (thread == 0) team->program->samples_done = done;
        /* Every thread holds the same `began` and `now`, so all stop after the same sample. */
        if (done >= program.least_samples && now - began >= program.budget_ticks) return;
    }
}
