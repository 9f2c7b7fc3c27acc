/* A scheduler hands a message from fiber to fiber. Each control block lies at the base of its fiber's stack. */
#include <membench.h>

struct fiber {
    uint64_t peer, wakeups, mailbox[6];
};

/* The extra line colours the stacks, so that the control blocks use every cache set. */
enum { FIBERS = 8192, STACK = 8192 + 64, SWITCHES = 2 * FIBERS };

__attribute__((noipa)) static uint64_t schedule(const mb_args *args, uint64_t spacing) {
    char *stacks = MB_BUFFER(stacks);
    uint64_t id = 0, message = 1;
    for (int i = 0; i < SWITCHES; i++) {
        struct fiber *f = (struct fiber *)(stacks + id * spacing);
        f->wakeups++;
        for (int k = 0; k < 6; k++) f->mailbox[k] += message;
        message += id;
        /* With every peer 0, this generator visits all the fibers in a scattered order. */
        id = (id * 2661 + 1297 + f->peer) % FIBERS;
    }
    return message;
}

MB_KERNEL(slow) { return schedule(args, STACK); }

/* The same 8,192 lines in a table of their own take 128 pages, where the stacks gave each line a page. */
MB_KERNEL(mended) { return schedule(args, sizeof(struct fiber)); }
