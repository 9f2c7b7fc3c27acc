#include "counters.h"

#include <linux/perf_event.h>
#include <string.h>
#include <unistd.h>

#if defined(__x86_64__)
static inline uint64_t read_register(uint32_t number) {
    uint32_t low, high;
    __asm__ volatile("lfence; rdpmc" : "=a"(low), "=d"(high) : "c"(number) : "memory");
    return (uint64_t)high << 32 | low;
}
#else
#define READ_INTO(value, name) __asm__ volatile("isb; mrs %0, " name : "=r"(value) : : "memory")
#define COUNTER(n) case n: READ_INTO(value, "pmevcntr" #n "_el0"); break;
#define COUNTERS(a, b, c, d, e) COUNTER(a) COUNTER(b) COUNTER(c) COUNTER(d) COUNTER(e)
enum { CYCLE_COUNTER = 31 };

static inline uint64_t read_register(uint32_t number) {
    uint64_t value = 0;
    switch (number) {
        COUNTERS(0, 1, 2, 3, 4) COUNTERS(5, 6, 7, 8, 9) COUNTERS(10, 11, 12, 13, 14)
        COUNTERS(15, 16, 17, 18, 19) COUNTERS(20, 21, 22, 23, 24) COUNTERS(25, 26, 27, 28, 29) COUNTER(30)
        case CYCLE_COUNTER: READ_INTO(value, "pmccntr_el0"); break;
    }
    return value;
}
#endif

/* Reads one event without a system call, and its two times if `times` is given. Returns 0 where the
 * kernel does not allow that, or the event is off the PMU just now. */
static int read_mapped(const volatile struct perf_event_mmap_page *page, uint64_t *count, uint64_t *times) {
    uint32_t sequence;
    do {
        sequence = page->lock;
        MB_COMPILER_BARRIER();
        const uint32_t index = page->index, width = page->pmc_width;
        if (!page->cap_user_rdpmc || index == 0 || width == 0 || width > 64) return 0;
#if defined(__aarch64__)
        if (index - 1 > CYCLE_COUNTER) return 0;
#endif
        const int64_t sign_extended = (int64_t)(read_register(index - 1) << (64 - width)) >> (64 - width);
        *count = (uint64_t)page->offset + (uint64_t)sign_extended;
        if (times) {
            times[0] = page->time_enabled;
            times[1] = page->time_running;
        }
        MB_COMPILER_BARRIER();
    } while (page->lock != sequence);
    return 1;
}

static int read_all_mapped(const mb_counters *group, uint64_t *reading) {
    /* The last event's times, so that they cover a pause in the middle of this loop. */
    for (int i = 0; i < group->events; i++) {
        uint64_t *times = i == group->events - 1 ? reading : NULL;
        if (!group->pages[i] || !read_mapped(group->pages[i], &reading[2 + i], times)) return 0;
    }
    return 1;
}

int mb_counters_read(const mb_counters *group, uint64_t *reading) {
    static _Thread_local uint64_t calls;
    if (group->events <= 0 || group->events > MB_MAX_EVENTS) {
        reading[0] = reading[1] = 0;
        return group->events == 0 ? 0 : -1;
    }
    const uint64_t call = ++calls;
    if (read_all_mapped(group, reading)) {
        /* The pages' times stand still while the group stays on the PMU, which would read as "never ran". */
        reading[0] += call;
        reading[1] += call;
        return 0;
    }
    uint64_t reply[3 + MB_MAX_EVENTS]; /* the number of events, then a reading */
    const size_t reading_bytes = (2 + (size_t)group->events) * sizeof *reply;
    if (read(group->leader, reply, sizeof reply) == (ssize_t)(sizeof *reply + reading_bytes)) {
        memcpy(reading, reply + 1, reading_bytes);
        return 0;
    }
    /* Times that differ from those of any other reading, so that the sample decodes as not counted. */
    memset(reading, 0, reading_bytes);
    reading[0] = call << 40;
    return -1;
}
