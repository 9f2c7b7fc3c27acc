/* x86's string instructions, with the arguments of the streaming kernels in vector/bandwidth.c.
 * The core knows that they overwrite whole lines, and need not read those first. */
#include <string.h>

#include "kernel.h"

#if defined(__x86_64__)
enum { WORDS_PER_LINE = 8, LINE_BYTES = 64 };

static const double SCALAR = 3.0;

MB_PORTABLE_KERNEL(bandwidth_write_string) {
    uint64_t word;
    memcpy(&word, &SCALAR, sizeof word);
    for (int64_t pass = 0; pass < args->n[1]; pass++) {
        void *to = args->p[0];
        int64_t words = args->n[0] / LINE_BYTES * WORDS_PER_LINE;
        __asm__ volatile("rep stosq" : "+D"(to), "+c"(words) : "a"(word) : "memory");
    }
    return 0;
}

MB_PORTABLE_KERNEL(bandwidth_copy_string) {
    for (int64_t pass = 0; pass < args->n[1]; pass++) {
        void *to = args->p[0], *from = args->p[1];
        int64_t words = args->n[0] / LINE_BYTES * WORDS_PER_LINE;
        __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(words) : : "memory");
    }
    return 0;
}
#endif
