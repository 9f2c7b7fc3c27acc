/* Reads one array and writes another, line by line, in any proportion. Each call carries on where the last stopped.
 *
 * p[0] is a `progress`, zero at first, p[1] the array written and p[2] the one read. n[0] is the lines of both
 * together, a multiple of 100; n[1] the lines to move in one call; n[2] the idle instructions for each of them;
 * n[3] how many lines of every 100 are read. */
#include "kernels/vector/streaming.h"

enum { PREFETCHED_BYTES = 2048 };

typedef struct {
    int64_t bytes_written, bytes_read;
    int64_t reads_owed; /* in hundredths of a line: it spreads the reads evenly among the writes */
    uint64_t lap_checksum, running_checksum;
} progress;

/* Returns the XOR of the words read in the last complete lap. */
MB_INLINE uint64_t mix(bool stream, const mb_args *args) {
    progress now = *(progress *)args->p[0];
    const arrays written = {.a = args->p[1]}, read = {.a = args->p[2]};
    const int64_t lap_bytes = args->n[0] * LINE_BYTES, idle = args->n[2], read_share = args->n[3];
    registers held = fresh_registers();
    uint64_t chain = 1;
    for (int64_t left = lap_bytes > 0 ? args->n[1] : 0; left > 0; left--) {
        now.reads_owed += read_share;
        if (now.reads_owed >= 100) {
            __builtin_prefetch(read.a + now.bytes_read + PREFETCHED_BYTES);
            move_line(READ, false, read, now.bytes_read, 0, &held);
            now.bytes_read += LINE_BYTES;
            now.reads_owed -= 100;
        } else {
            if (!stream) __builtin_prefetch(written.a + now.bytes_written + PREFETCHED_BYTES);
            move_line(WRITE, stream, written, now.bytes_written, 0, &held);
            now.bytes_written += LINE_BYTES;
        }
        if (idle) chain = mb_idle(chain, idle);
        if (now.bytes_written + now.bytes_read == lap_bytes) {
            now = (progress){.lap_checksum = now.running_checksum ^ checksum(&held)};
            held = fresh_registers();
        }
    }
    now.running_checksum ^= checksum(&held);
    *(progress *)args->p[0] = now;
    return now.lap_checksum;
}

MB_ISA_KERNEL(traffic_mix) { return mix(false, args); }
MB_ISA_KERNEL(traffic_mix_stream) { return mix(true, args); }
