/* The one timing loop: phases behind a spin barrier, repeated once per sample. */
#include <signal.h>
#include <stdbool.h>

#include "arch/arch.h"
#include "team.h"

#define READING_WORDS (2 + MB_MAX_EVENTS)
#define ENOUGH_CLEAN_SAMPLES 3 /* with these, waiting for more is not worth the time */
#define LATE_SHARE 10          /* a start is late by more than one part in this many of the step */
#define PREEMPTED_SHARE 50     /* a sample bears preempted turns in one part in this many of its time */
#define CATCH_UP_SHARE 20      /* a window makes up for earlier ones by at most one part in this many */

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

/* One thread's part in a lasting load. */
typedef struct {
    const mb_lasting *load; /* NULL in any other program */
    uint64_t opened_at;     /* when the last window closed, for all threads alike, so that no time is left out */
    uint64_t due;           /* when the next call should start */
} pacing;

static bool is_open(const pacing *pace, uint64_t now) {
    const uint64_t length = pace->load->stopped ? pace->load->least_window_ticks : pace->load->window_ticks;
    return (int64_t)(now - pace->opened_at - length) < 0;
}

/* Calls the kernel on schedule until the window is over, and returns its last result.
 * `calls` rises meanwhile, so that the caller can show the rate live. */
static uint64_t fill_window(const mb_step *step, pacing *pace, volatile uint64_t *calls) {
    const uint64_t earliest = pace->opened_at - pace->load->window_ticks / CATCH_UP_SHARE;
    if ((int64_t)(earliest - pace->due) > 0) pace->due = earliest;
    uint64_t result, now;
    do {
        result = step->kernel(&step->args);
        *calls += 1;
        pace->due += step->period_ticks;
        while ((int64_t)(pace->due - (now = mb_ticks())) > 0 && !*step->args.cancel) mb_spin_hint();
    } while (is_open(pace, now) && !*step->args.cancel);
    return result;
}

/* Returns whether the step started late. */
static bool run_step(mb_team *team, const mb_step *step, mb_phase phase, const mb_counters *counters,
                     int64_t sample, uint64_t released_at, uint64_t lead_ticks, pacing *pace) {
    mb_kernel *kernel = step->kernel;
    const mb_args *args = &step->args;
    uint64_t before[READING_WORDS], after[READING_WORDS];
    uint64_t calls = step->calls, result = 0, counted_from = 0, start, end;
    const int64_t reading_words = counters ? 2 + counters->events : 0;
    uint64_t *record = step->records + sample * (MB_RECORD_WORDS + reading_words);
    /* Before the wait, since a reading that takes a system call would scatter the starts. */
    if (counters) mb_counters_read(counters, before);
    if (lead_ticks) {
        counted_from = mb_ticks();
        await_start(released_at, lead_ticks);
    }

    mb_fence();
    if (step->background) {
        start = mb_ticks();
        for (calls = 1;; calls++) {
            result = kernel(args);
            if (team->cancel ||
                atomic_load_explicit(&team->foreground_ended, memory_order_relaxed) >= phase.foreground_steps)
                break;
        }
    } else if (pace->load && phase.timed) {
        counted_from = start = pace->opened_at;
        result = fill_window(step, pace, &record[MB_CALLS]);
        calls = record[MB_CALLS];
    } else {
        start = mb_ticks();
        for (uint64_t left = calls; left; left--) result = kernel(args);
    }
    mb_fence(); /* buffered stores belong to the step */
    end = mb_ticks();

    if (team->cancel) return false; /* Python may have stopped waiting, and closed the counters */
    if (counters) mb_counters_read(counters, after);
    if (phase.foreground_steps && !step->background) atomic_fetch_add(&team->foreground_ended, 1);

    if (!step->joins) {
        record[MB_START] = record[MB_END] = record[MB_COUNTED_FROM] = start;
        for (int64_t word = 0; word < reading_words; word++) record[MB_RECORD_WORDS + word] = 0;
    }
    record[MB_END] += end - start;
    record[MB_CALLS] = step->joins ? record[MB_CALLS] + calls : calls;
    record[MB_RESULT] = result;
    if (!step->joins || end - start > record[MB_LONGEST]) record[MB_LONGEST] = end - start;
    if (lead_ticks) record[MB_COUNTED_FROM] -= start - counted_from;
    for (int64_t word = 0; word < reading_words; word++)
        record[MB_RECORD_WORDS + word] += after[word] - before[word];
    return lead_ticks && !pace->load && start - released_at > 2 * lead_ticks + (end - start) / LATE_SHARE;
}

/* With `joins`, adds to the sample's records. False once cancelled. */
static bool run_pass(mb_team *team, const mb_program *program, const mb_lane *lane, int64_t sample, bool joins,
                     bool *late, pacing *pace) {
    int64_t next = 0;
    for (int64_t index = 0; index < program->phase_count; index++) {
        mb_phase phase = program->phases[index];
        bool has_step = next < lane->step_count && lane->steps[next].phase == index;
        mb_step step; /* a copy on the stack, so that no miss on it is timed */
        if (has_step) {
            step = lane->steps[next++];
            step.args.cancel = &team->cancel;
            step.joins |= joins;
        }
        uint64_t released_at;
        if (!barrier(team, &released_at)) return false;
        if (!has_step) continue;
        lane->progress[0] = index;
        lane->progress[1]++;
        const mb_counters *counters = phase.timed ? lane->counters : NULL;
        const uint64_t lead_ticks = phase.timed ? program->lead_ticks : 0;
        *late |= run_step(team, &step, phase, counters, sample, released_at, lead_ticks, pace);
    }
    return true;
}

static void await_baton(mb_baton *baton) {
    while (sem_wait(&baton->arrived) != 0) continue;
    baton->is_held = true;
    if (baton->group_before) kill(-baton->group_before, SIGSTOP);
}

static void hand_over(mb_baton *baton) {
    if (!baton || !baton->is_held) return;
    baton->is_held = false;
    if (baton->group_after) kill(-baton->group_after, SIGCONT);
    sem_post(&baton->next->arrived);
}

/* Runs a sample's turns, and gives what the witness saw of them. False once cancelled. */
static bool run_sample(mb_team *team, const mb_program *program, const mb_lane *lane, int64_t sample, pacing *pace,
                       mb_watch *watch, mb_reading *seen, uint64_t *ended) {
    uint64_t ticks = 0, preempted_ticks = 0;
    for (int64_t turn = 0; turn < program->turns; turn++) {
        if (lane->baton) {
            hand_over(lane->baton);
            await_baton(lane->baton);
            if (!barrier(team, ended)) return false;
            mb_watch_resume(watch);
        }
        const uint64_t began = *ended;
        /* The lead-in varies, or work that comes in every so many calls could always fall in it. */
        const int64_t lead_in = program->lead_in ? program->lead_in + (int64_t)(began * 0x9E3779B97F4A7C15u >> 63) : 0;
        bool late = false, ignored = false;
        for (int64_t pass = 0; pass < lead_in; pass++)
            if (!run_pass(team, program, lane, program->most_samples, false, &ignored, pace)) return false;
        for (int64_t pass = 0; pass < program->summed_passes; pass++)
            if (!run_pass(team, program, lane, sample, turn > 0 || pass > 0, &late, pace)) return false;
        if (!barrier(team, ended)) return false;
        const mb_reading own = mb_watch_read(watch);
        seen->ghz += own.ghz / (float)program->turns;
        if (turn == 0 || own.width < seen->width) seen->width = own.width;
        seen->troubles |= own.troubles | (late ? MB_LATE : 0);
        ticks += *ended - began;
        if (own.troubles & MB_LOST_CPU) preempted_ticks += *ended - began;
    }
    if (preempted_ticks * PREEMPTED_SHARE < ticks) seen->troubles &= ~(uint64_t)MB_LOST_CPU;
    if (lane->progress == program->lanes[0].progress) team->program->own_ticks += ticks;
    return true;
}

/* A disturbance evicts lines, so it also spoils the passes that bring them back. */
typedef struct {
    int64_t passes_left;
    mb_reading cause;
} cooling;

enum { WAS_COOL = 1, WAS_DISTURBED = 2, WAS_STOPPED = 4 };

/* Adds to a pass's reading what an earlier disturbance left behind. Returns this thread's vote. */
static unsigned weigh(mb_reading *reading, cooling *cool, const mb_program *program, uint64_t pass_ticks) {
    const mb_reading own = *reading;
    const bool was_cool = cool->passes_left > 0 && pass_ticks < program->long_ticks;
    if (was_cool && cool->cause.troubles) {
        reading->troubles |= cool->cause.troubles;
        if (cool->cause.width < own.width) reading->width = cool->cause.width;
    }
    if (cool->passes_left > 0) cool->passes_left--;
    if (own.troubles & (MB_LOST_CPU | MB_SHARED_CORE | MB_MIGRATED)) {
        *cool = (cooling){program->warm_passes, own};
        cool->cause.troubles &= MB_LOST_CPU | MB_SHARED_CORE | MB_MIGRATED;
    }
    return (was_cool ? WAS_COOL : 0) | (reading->troubles ? WAS_DISTURBED : 0);
}

/* Turns one thread's vote into that of the whole team. False once cancelled. */
static bool pool_votes(mb_team *team, int64_t thread, int64_t pass, unsigned *vote, uint64_t *now) {
    if (*vote) atomic_fetch_or(&team->votes[pass & 1], *vote);
    if (!barrier(team, now)) return false;
    *vote = atomic_load(&team->votes[pass & 1]);
    if (thread == 0) atomic_store(&team->votes[~pass & 1], 0);
    return true;
}

/* Every thread holds the same times and votes, so all of them take the same decisions. */
static void run_samples(mb_team *team, int64_t thread) {
    const mb_program program = *team->program;
    const mb_lane lane = program.lanes[thread];
    uint64_t began, now, ended, sampled_ticks = 0, waited_ticks = 0;
    uint64_t pass_ticks = UINT64_MAX; /* the shortest pass: a preempted one must not pass for a long one */
    int64_t done = 0, clean = 0;
    cooling cool = {.passes_left = program.warm_passes};
    mb_watch watch;
    if (thread == 0) team->votes[0] = 0;
    if (!barrier(team, &began)) return;
    pacing pace = {program.lasting.window_ticks ? &team->program->lasting : NULL, .opened_at = began, .due = began};
    mb_watch_begin(&watch, lane.witness);
    now = began;

    for (int64_t pass = 0;; pass++) {
        const uint64_t started = now;
        mb_reading reading = {0};
        ended = started;
        if (!run_sample(team, &program, &lane, done, &pace, &watch, &reading, &ended)) return;
        pace.opened_at = ended;
        if (ended - started < pass_ticks) pass_ticks = ended - started;
        unsigned vote = weigh(&reading, &cool, &program, pass_ticks);
        if (pace.load && pace.load->stopped) vote |= WAS_STOPPED;
        if (!pool_votes(team, thread, pass, &vote, &now)) return;

        const uint64_t took = now - started;
        const bool can_wait = took > 0 && waited_ticks + 2 * pass_ticks < program.wait_ticks;
        const bool first_warming = pass < program.warm_passes || (took > 0 && started - began < program.warm_ticks);
        if (first_warming) {
            sampled_ticks = pass_ticks;
        } else if (can_wait && (vote & WAS_COOL)) {
            waited_ticks += took;
        } else {
            lane.readings[done++] = reading;
            clean += !(vote & WAS_DISTURBED);
            if (sampled_ticks >= program.budget_ticks) waited_ticks += took;
            sampled_ticks += pass_ticks;
        }
        if (thread == 0) {
            team->program->samples_done = done;
            team->program->waited_ticks = waited_ticks;
        }

        if (done >= program.most_samples || (vote & WAS_STOPPED)) return;
        if (pace.load && now - began + pace.load->window_ticks / 2 >= pace.load->total_ticks) return;
        if (done < program.least_samples) continue;
        if (sampled_ticks >= program.budget_ticks && (clean > 0 || !can_wait)) return;
        if ((vote & WAS_DISTURBED) && clean >= ENOUGH_CLEAN_SAMPLES) return;
    }
}

void mb_run_lane(mb_team *team, int64_t thread) {
    mb_baton *baton = team->program->lanes[thread].baton;
    run_samples(team, thread);
    hand_over(baton);
}
