/* Throttled streaming, the background of `loaded-latency`. Each call carries on where the last stopped.
 *
 * p[0] is a `progress`, zero at first, and p[1] to p[3] are the arrays. n[0] is the bytes of each; n[1]
 * the lines of each to move in one call; n[2] the idle instructions for each line moved. */
#include "kernels/vector/streaming.h"

typedef struct {
    int64_t offset;
    uint64_t lap_checksum, running_checksum;
} progress;

/* Returns, for a read, the XOR of the words in the last complete lap. */
MB_INLINE uint64_t traffic(operation op, bool stream, const mb_args *args) {
    progress *kept = args->p[0];
    const arrays at = {args->p[1], args->p[2], args->p[3]};
    const int64_t bytes = whole_lines(args->n[0]), idle = args->n[2] * (1 + sources(op));
    int64_t offset = kept->offset;
    registers held = fresh_registers();
    uint64_t chain = 1;
    for (int64_t left = bytes ? args->n[1] : 0; left > 0; left--) {
        if (!stream) __builtin_prefetch(at.a + offset + FAR_BYTES);
        if (sources(op) > 0) __builtin_prefetch(at.b + offset + FAR_BYTES);
        if (sources(op) > 1) __builtin_prefetch(at.c + offset + FAR_BYTES);
        move_line(op, stream, at, offset, 0, &held);
        chain = mb_idle(chain, idle);
        offset += LINE_BYTES;
        if (offset >= bytes) {
            *kept = (progress){.lap_checksum = kept->running_checksum ^ checksum(&held)};
            held = fresh_registers();
            offset = 0;
        }
    }
    kept->offset = offset;
    kept->running_checksum ^= checksum(&held);
    return kept->lap_checksum;
}

MB_ISA_KERNEL(traffic_read) { return traffic(READ, false, args); }
MB_ISA_KERNEL(traffic_add) { return traffic(ADD, false, args); }
MB_ISA_KERNEL(traffic_copy) { return traffic(COPY, false, args); }
MB_ISA_KERNEL(traffic_write_stream) { return traffic(WRITE, true, args); }
