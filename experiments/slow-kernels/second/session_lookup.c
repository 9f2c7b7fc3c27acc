// Sums the quotas of packets' sessions, of which a few thousand are live.
#include <membench.h>

enum { LIVE = 8192, RECORD_WORDS = 16 };

static inline uint64_t charge(const mb_args *args, uint32_t slots) {
    const uint32_t *table = MB_BUFFER(table);
    const uint16_t *session = MB_BUFFER(session);
    uint64_t total = 0;
    for (int64_t i = 0; i < MB_COUNT(session, uint16_t); i++) {
        uint32_t slot = session[i] * 2654435761u & (slots - 1);
        total += table[slot * RECORD_WORDS];
    }
    return total;
}

// The table is sized for four million sessions, so each live record has a page to itself.
MB_KERNEL(slow) { return charge(args, MB_COUNT(table, uint32_t) / RECORD_WORDS); }

// A table sized for the live sessions holds as many lines on far fewer pages.
MB_KERNEL(mended) { return charge(args, LIVE); }
