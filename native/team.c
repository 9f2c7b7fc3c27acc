/* Creating, waking and ending the pinned threads. */
#include "team.h"

#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "arch/arch.h"

static void wait_for(sem_t *semaphore) {
    while (sem_wait(semaphore) != 0) continue;
}

static void *spin_while_resting(void *argument) {
    mb_worker *self = argument;
    /* At any other priority it would take time from real work. */
    if (pthread_setschedparam(pthread_self(), SCHED_IDLE, &(struct sched_param){0}) != 0) return NULL;
    for (wait_for(&self->spin); !self->team->closing; wait_for(&self->spin))
        while (self->resting) mb_spin_hint();
    return NULL;
}

static void *work(void *argument) {
    mb_worker *self = argument;
    mb_team *team = self->team;
    self->tid = (int32_t)syscall(SYS_gettid);
    /* A batch thread does not preempt its waker, which would come back for the CPU mid-sample. */
    if (sched_getscheduler(0) == SCHED_OTHER)
        pthread_setschedparam(pthread_self(), SCHED_BATCH, &(struct sched_param){0});
    sem_post(&team->ready);
    for (wait_for(&self->wake); team->program; wait_for(&self->wake)) {
        self->resting = false;
        mb_run_lane(team, self - team->workers);
        self->resting = true;
        if (self->has_spinner) sem_post(&self->spin);
        if (atomic_fetch_sub(&team->running, 1) == 1) eventfd_write(team->done, 1);
    }
    self->resting = false;
    return NULL;
}

static int start_pinned(pthread_t *handle, void *(*body)(void *), mb_worker *worker, int32_t cpu) {
    cpu_set_t *mask = CPU_ALLOC(cpu + 1);
    if (!mask) return ENOMEM;
    size_t mask_bytes = CPU_ALLOC_SIZE(cpu + 1);
    CPU_ZERO_S(mask_bytes, mask);
    CPU_SET_S(cpu, mask_bytes, mask);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    int error = pthread_attr_setaffinity_np(&attributes, mask_bytes, mask);
    if (!error) error = pthread_create(handle, &attributes, body, worker);
    pthread_attr_destroy(&attributes);
    CPU_FREE(mask);
    return error;
}

mb_team *mb_team_create(const int32_t *cpus, int64_t threads, int done, int stay_awake) {
    mb_team *team = aligned_alloc(_Alignof(mb_team), sizeof *team);
    if (!team) return NULL;
    memset(team, 0, sizeof *team);
    team->done = done;
    team->workers = calloc(threads, sizeof *team->workers);
    sem_init(&team->ready, 0, 0);

    /* The workers inherit this mask, so requests to stop reach the thread that can act on them. */
    sigset_t stops, previous;
    sigemptyset(&stops);
    sigaddset(&stops, SIGINT);
    sigaddset(&stops, SIGTERM);
    sigaddset(&stops, SIGHUP);
    sigaddset(&stops, SIGQUIT);
    sigaddset(&stops, SIGUSR1);
    sigaddset(&stops, SIGXCPU);
    pthread_sigmask(SIG_BLOCK, &stops, &previous);
    int error = team->workers ? 0 : ENOMEM;
    while (!error && team->threads < threads) {
        mb_worker *worker = &team->workers[team->threads];
        worker->team = team;
        sem_init(&worker->wake, 0, 0);
        sem_init(&worker->spin, 0, 0);
        const int32_t cpu = cpus[team->threads];
        error = start_pinned(&worker->handle, work, worker, cpu);
        if (error) break;
        wait_for(&team->ready);
        team->threads++;
        worker->has_spinner = stay_awake && start_pinned(&worker->spinner, spin_while_resting, worker, cpu) == 0;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (!error) return team;
    mb_team_destroy(team);
    errno = error;
    return NULL;
}

int64_t mb_team_tid(const mb_team *team, int64_t thread) { return team->workers[thread].tid; }

void mb_team_start(mb_team *team, mb_program *program) {
    team->program = program;
    atomic_store(&team->running, team->threads);
    for (int64_t thread = 0; thread < team->threads; thread++) sem_post(&team->workers[thread].wake);
}

void mb_team_cancel(mb_team *team) { team->cancel = 1; }

void mb_team_destroy(mb_team *team) {
    team->closing = true;
    mb_team_start(team, NULL);
    for (int64_t thread = 0; thread < team->threads; thread++) {
        mb_worker *worker = &team->workers[thread];
        pthread_join(worker->handle, NULL);
        if (!worker->has_spinner) continue;
        /* On a busy CPU it would wait long for its turn to end. Without the privilege, it does. */
        pthread_setschedparam(worker->spinner, SCHED_OTHER, &(struct sched_param){0});
        sem_post(&worker->spin);
        pthread_join(worker->spinner, NULL);
    }
    free(team->workers);
    free(team);
}
