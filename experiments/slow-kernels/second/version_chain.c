// Rebuilds a row's balance from the chain of deltas in a database's cold undo log.
#include <membench.h>

struct undo { uint64_t older; int64_t delta[7]; };
enum { VERSIONS = 8192 };

// The log's size is a power of two, so this generator visits no record twice.
MB_SETUP {
    struct undo *log = MB_BUFFER(log);
    uint32_t *directory = MB_BUFFER(directory);
    uint64_t n = MB_COUNT(log, struct undo), at = 0;
    for (int v = 0; v < VERSIONS; v++) {
        directory[v] = at;
        at = log[at].older = (at * 1664525 + 1013904223) % n;
    }
}

static inline int64_t change(const struct undo *record) {
    int64_t sum = 0;
    for (int c = 0; c < 7; c++) sum += record->delta[c];
    return sum;
}

MB_KERNEL(slow) {
    const struct undo *log = MB_BUFFER(log);
    uint64_t balance = 0, at = 0;
    for (int v = 0; v < VERSIONS; v++, at = log[at].older) balance += change(&log[at]);
    return balance;
}

// An array of the versions' places makes the loads independent.
MB_KERNEL(mended) {
    const struct undo *log = MB_BUFFER(log);
    const uint32_t *directory = MB_BUFFER(directory);
    uint64_t balance = 0;
    for (int v = 0; v < VERSIONS; v++) balance += change(&log[directory[v]]);
    return balance;
}
