// One thread follows a random cycle of dependent loads.
//
// L1 and shared memory keep nothing from one launch to the next, so a launch warms them itself and
// then reads the card's own clocks around the timed loads.
#include "common.cuh"

constexpr int UNROLL = 32;
constexpr int LINE_BYTES = 128;

struct Cycle {
    u32 nodes, seed;

    // The node at a position of the cycle: a permutation, mirrored in gpu_latency.py.
    INLINE u32 node(u64 position) const {
        int bits = 32 - __clz(nodes - 1);
        u32 mask = (u32)((1ull << bits) - 1), x = position % nodes;
        do {
            UNROLLED for (int round = 0; round < 3; round++) {
                x = (x * 0x9E3779B1u + (seed >> 8 * round)) & mask;
                x ^= x >> (bits + 1) / 2;
            }
        } while (x >= nodes);
        return x;
    }
};

struct Report {
    u64 time_ns, cycles, last_node;
};

template <class Cursor, class Hop>
INLINE Cursor follow(Cursor at, u32 warm_loads, u32 loads, Report *report, Hop hop) {
    // The same instructions run twice, so the timed lap finds them cached too.
    ROLLED for (int lap = 0; lap < 2; lap++) {
        u64 start_ns = now_ns(), start = clock64();
        ROLLED for (u32 left = lap ? loads : warm_loads; left; left -= UNROLL) {
            UNROLLED for (int i = 0; i < UNROLL; i++)
                at = hop(at);
        }
        report->last_node = at;  // waits for the last load
        u64 end = clock64(), end_ns = now_ns();
        report->time_ns = end_ns - start_ns;
        report->cycles = end - start;
    }
    return at;
}

KERNEL link(char *lines, u32 nodes, u32 seed) {
    Cycle cycle{nodes, seed};
    for (u64 i = grid_thread(); i < nodes; i += grid_threads())
        *(char **)(lines + (u64)cycle.node(i) * LINE_BYTES) = lines + (u64)cycle.node(i + 1) * LINE_BYTES;
}

// The block first loads the `history` nodes before `start` in the cycle's order. That leaves the caches
// much as a lap of the chase would, a thousand times sooner.
KERNEL __launch_bounds__(1024) chase_global(const char *lines, u32 nodes, u32 seed, u32 start, u32 history,
                                            u32 warm_loads, u32 loads, Report *report) {
    Cycle cycle{nodes, seed};
    auto hop = [](u64 at) {
        asm volatile("ld.global.u64 %0, [%0];" : "+l"(at)::"memory");
        return at;
    };
    u64 oldest = (u64)start + nodes - history % nodes;
    for (u32 done = 0; done < history; done += blockDim.x) {
        u32 i = done + threadIdx.x;
        if (i < history && !hop((u64)lines + (u64)cycle.node(oldest + i) * LINE_BYTES)) __trap();
        __syncthreads();
    }
    if (threadIdx.x) return;
    u64 last = follow((u64)lines + (u64)cycle.node(start) * LINE_BYTES, warm_loads, loads, report, hop);
    report->last_node = (last - (u64)lines) / LINE_BYTES;
}

KERNEL __launch_bounds__(1024)
    chase_shared(u32 nodes, u32 seed, u32 start, u32 warm_loads, u32 loads, Report *report) {
    extern __shared__ __align__(16) char lines[];
    Cycle cycle{nodes, seed};
    u32 base = shared_address(lines);
    for (u32 i = threadIdx.x; i < nodes; i += blockDim.x)
        *(u32 *)(lines + cycle.node(i) * LINE_BYTES) = base + cycle.node(i + 1) * LINE_BYTES;
    __syncthreads();
    if (threadIdx.x) return;
    u32 last = follow(base + cycle.node(start) * LINE_BYTES, warm_loads, loads, report, [](u32 at) {
        asm volatile("ld.shared.u32 %0, [%0];" : "+r"(at)::"memory");
        return at;
    });
    report->last_node = (last - base) / LINE_BYTES;
}
