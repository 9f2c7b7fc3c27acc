/* Adds vectors that follow a header of 4 B. The mended form pads the header to a line. */
#include <membench.h>

typedef uint32_t vector __attribute__((vector_size(64), aligned(4)));
enum { VECTORS = 128, PASSES = 500 };

static inline void add(char *to, const char *from, int header) {
    for (int pass = 0; pass < PASSES; pass++) {
        for (int i = 0; i < VECTORS; i++) ((vector *)(to + header))[i] += ((const vector *)(from + header))[i];
        MB_COMPILER_BARRIER();
    }
}

MB_KERNEL(slow) {
    add(MB_BUFFER(to), MB_BUFFER(from), 4);
    return 0;
}

MB_KERNEL(mended) {
    add(MB_BUFFER(to), MB_BUFFER(from), 64);
    return 0;
}
