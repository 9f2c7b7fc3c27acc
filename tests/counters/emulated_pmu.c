/* Runs mb_counters_read's register path with no PMU: the instruction traps, and the handler answers it. */
#include <assert.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <ucontext.h>

#include "counters.h"

static struct perf_event_mmap_page pages[2];
static uint64_t registers[32];
static volatile int traps, reschedule_during_read;

static uint64_t answer(unsigned number) {
    const uint64_t value = registers[number];
    traps++;
    if (reschedule_during_read) {
        reschedule_during_read = 0;
        pages[0].lock += 2;
        pages[0].offset = 5000;
        pages[0].index = 2;
    }
    return value;
}

static void emulate(int signal, siginfo_t *info, void *context) {
    mcontext_t *state = &((ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
    assert(*(uint16_t *)state->gregs[REG_RIP] == 0x330f);
    const uint64_t value = answer(state->gregs[REG_RCX]);
    state->gregs[REG_RAX] = (uint32_t)value;
    state->gregs[REG_RDX] = value >> 32;
    state->gregs[REG_RIP] += 2;
#else
    const uint32_t instruction = *(uint32_t *)state->pc;
    const int is_cycle_counter = instruction >> 5 == 0xd53b9d00 >> 5;
    assert(is_cycle_counter || instruction >> 10 == 0xd53be800 >> 10);
    state->regs[instruction & 31] = answer(is_cycle_counter ? 31 : instruction >> 5 & 31);
    state->pc += 4;
#endif
}

int main(void) {
    const struct sigaction action = {.sa_sigaction = emulate, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, NULL);
    sigaction(SIGILL, &action, NULL);
    for (int i = 0; i < 2; i++)
        pages[i] = (struct perf_event_mmap_page){.cap_user_rdpmc = 1, .pmc_width = 48, .time_enabled = 90, .time_running = 70};
    pages[0].index = 4, pages[0].offset = 1000, registers[3] = (1ull << 48) - 100; /* counting up to overflow */
    pages[1].index = 32, pages[1].offset = 7, registers[31] = 1ull << 40;
    const mb_counters group = {.leader = -1, .events = 2, .pages = {&pages[0], &pages[1]}};
    uint64_t before[4], after[4];

    assert(mb_counters_read(&group, before) == 0);
    if (!traps) return 77;
    assert(before[2] == 900 && before[3] == (1ull << 40) + 7);

    registers[3] = 23;
    assert(mb_counters_read(&group, after) == 0);
    assert(after[2] - before[2] == 123);
    assert(after[1] > before[1] && after[0] - before[0] == after[1] - before[1]);

    /* The kernel moves the event to another register in mid-read, after a time off the PMU. */
    reschedule_during_read = 1, registers[1] = 11, pages[1].time_enabled += 40;
    assert(mb_counters_read(&group, after) == 0);
    assert(after[2] == 5011);
    assert((after[0] - before[0]) - (after[1] - before[1]) == 40);

    /* Off the PMU, or without permission, it falls back on the descriptor, which here is invalid. */
    traps = 0, pages[0].index = 0;
    assert(mb_counters_read(&group, after) == -1);
    pages[0].index = 1, pages[0].cap_user_rdpmc = 0;
    assert(mb_counters_read(&group, after) == -1 && traps == 0);
    return 0;
}
