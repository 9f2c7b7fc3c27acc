/* Reading one thread's counter group from inside the timing loop. */
#ifndef MB_COUNTERS_H
#define MB_COUNTERS_H

#include "membench.h"

#define MB_MAX_EVENTS 16

typedef struct {
    int32_t leader; /* the group's file descriptor */
    int32_t events; /* 0 when nothing is counted */
    void *pages[MB_MAX_EVENTS]; /* each event's mapped page, or NULL */
} mb_counters;

/* Called by the counted thread. Fills reading[0] with the time enabled, reading[1] with the time
 * running and the next `events` words with the counts. Returns 0, or -1 if it cannot be read.
 * Between two readings the group counted throughout if, and only if, both times grew alike. */
MB_EXPORT int mb_counters_read(const mb_counters *group, uint64_t *reading);

#endif
