/* Sums one field of records of 64 B. The mended form keeps that field in an array of its own. */
#include <membench.h>

typedef struct {
    uint32_t price, others[15];
} record;

MB_KERNEL(slow) {
    const record *records = MB_BUFFER(records);
    uint64_t total = 0;
    for (int64_t i = 0; i < MB_COUNT(records, record); i++) total += records[i].price;
    return total;
}

MB_KERNEL(mended) {
    const uint32_t *prices = MB_BUFFER(records);
    uint64_t total = 0;
    for (int64_t i = 0; i < MB_COUNT(records, record); i++) total += prices[i];
    return total;
}
