/* What a thread observes between two passes, to tell whether the pass was disturbed. It touches no data. */
#ifndef MB_WITNESS_H
#define MB_WITNESS_H

#include <stdint.h>

enum { MB_LOST_CPU = 1, MB_SHARED_CORE = 2, MB_FAULTED = 4, MB_MIGRATED = 8, MB_LATE = 16 };

/* What Python tells the witness of one thread, and what it learns over a whole program. */
typedef struct {
    double ticks_per_ns;
    double least_width; /* a narrower core is shared; 0 where that is not to be judged */
    int32_t length;     /* of a reading, in units of about a microsecond */
    int32_t cpu;
    int32_t may_fault, may_sleep;
    int64_t hides_sleep; /* the system does not count it */

    double steady_width; /* the greatest width that several readings in a row agreed on */
    uint64_t watched_ticks, undisturbed_ticks;
} mb_witness;

/* One thread's account of one pass. */
typedef struct {
    float ghz;
    float width; /* no-ops per cycle; 0 where it is not judged */
    uint64_t troubles;
} mb_reading;

typedef struct {
    uint64_t ticks, cpu_ns, switches, sleeps, faults;
    double ghz, width;
} mb_observation;

/* Kept on the thread's stack. */
typedef struct {
    mb_witness *witness;
    mb_observation last;
    double streak_width;
    int streak;
} mb_watch;

void mb_watch_begin(mb_watch *watch, mb_witness *witness);
/* After a pause that is not to count. */
void mb_watch_resume(mb_watch *watch);
/* Of the time since the last call. */
mb_reading mb_watch_read(mb_watch *watch);

#endif
