#include <membench.h>

/* Each 64-byte line starts with the index of the next one, so no load can start before the last has ended. */
MB_KERNEL(chase) {
    const uint32_t *words = args->p[0];
    uint32_t at = 0;
    for (int64_t lines = args->n[0] / 64; lines; lines--) at = words[at];
    return at;
}
