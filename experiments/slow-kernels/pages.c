/* Follows 8,192 links, each on a page of its own. Their lines fit in L2. It is mended by huge pages. */
#include <membench.h>

enum { PAGES = 8192, PAGE = 4096 };

static inline uint64_t follow(const char *pool) {
    uint64_t page = 0;
    for (int i = 0; i < 4 * PAGES; i++)
        page = (page * 5 + 1 + *(const uint8_t *)(pool + page * PAGE + (page + page / 64) % 64 * 64)) % PAGES;
    return page;
}

MB_KERNEL(slow) { return follow(MB_BUFFER(pool)); }

MB_KERNEL(mended) { return follow(MB_BUFFER(pool)); }
