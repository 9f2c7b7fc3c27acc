/* A firewall's periodic sweep counts the flows that have been idle too long. */
#include <membench.h>

struct flow {
    uint8_t source[16], destination[16];
    uint16_t source_port, destination_port;
    uint32_t last_seen;
    uint64_t packets[2], bytes[2];
    uint32_t sequence[2], window[2];
    uint8_t translation[40], label[24];
};

enum { FLOWS = 40000, NOW = 1000, TIMEOUT = 300 };

MB_KERNEL(slow) {
    const struct flow *flows = MB_BUFFER(table);
    uint32_t idle = 0;
    for (int i = 0; i < FLOWS; i++) idle += NOW - flows[i].last_seen > TIMEOUT;
    return idle;
}

/* The sweep needs 4 of a flow's 152 bytes, so the stamps move to a column of their own. */
MB_KERNEL(mended) {
    const uint32_t *last_seen = MB_BUFFER(table);
    uint32_t idle = 0;
    for (int i = 0; i < FLOWS; i++) idle += NOW - last_seen[i] > TIMEOUT;
    return idle;
}
