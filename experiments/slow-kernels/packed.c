/* Fills packed records of 65 B. The mended form keeps their tags in an array of their own. */
#include <membench.h>

typedef uint8_t payload __attribute__((vector_size(64), aligned(1)));
typedef struct __attribute__((packed)) {
    payload bytes;
    uint8_t tag;
} record;
enum { RECORDS = 256, PASSES = 300 };

MB_KERNEL(slow) {
    record *records = MB_BUFFER(records);
    for (int pass = 0; pass < PASSES; pass++) {
        for (int i = 0; i < RECORDS; i++) records[i].bytes = (payload){0} + (uint8_t)pass;
        MB_COMPILER_BARRIER();
    }
    return 0;
}

MB_KERNEL(mended) {
    payload *payloads = MB_BUFFER(records);
    for (int pass = 0; pass < PASSES; pass++) {
        for (int i = 0; i < RECORDS; i++) payloads[i] = (payload){0} + (uint8_t)pass;
        MB_COMPILER_BARRIER();
    }
    return 0;
}
