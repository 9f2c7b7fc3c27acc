/* Runs one of bandwidth's kernels over a slice of its arrays. Each call carries on where the last stopped.
 *
 * p[0] is a `progress`, zero at first, p[1] the kernel, and p[2] to p[4] its arrays, or NULL. n[0] is the bytes
 * of each array and n[1] those of a slice, both in whole lines. Each kernel returns the XOR of what the inner
 * one returned over the last complete lap, which for a read is the checksum of the array. */
#include "kernel.h"

enum { ARRAYS = 3 };

typedef struct {
    int64_t covered; /* bytes of each array, over all laps */
    uint64_t lap_checksum, running_checksum;
} progress;

static uint64_t cover(const mb_args *args, int64_t bytes) {
    progress *kept = args->p[0];
    mb_kernel *kernel = (mb_kernel *)(uintptr_t)args->p[1];
    const int64_t length = args->n[0];
    while (bytes > 0) {
        const int64_t offset = kept->covered % length, part = bytes < length - offset ? bytes : length - offset;
        mb_args one_pass = {.n = {part, 1}, .cancel = args->cancel};
        for (int i = 0; i < ARRAYS && args->p[2 + i]; i++) one_pass.p[i] = (char *)args->p[2 + i] + offset;
        kept->running_checksum ^= kernel(&one_pass);
        kept->covered += part;
        bytes -= part;
        if (offset + part == length) *kept = (progress){kept->covered, .lap_checksum = kept->running_checksum};
    }
    return kept->lap_checksum;
}

MB_PORTABLE_KERNEL(next_slice) { return cover(args, args->n[1]); }

/* Only after whole laps is it known what the arrays must hold. */
MB_PORTABLE_KERNEL(rest_of_lap) {
    const int64_t length = args->n[0], offset = ((progress *)args->p[0])->covered % length;
    return cover(args, offset ? length - offset : 0);
}
