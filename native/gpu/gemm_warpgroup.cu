// Hopper's form of the pipeline. One thread has the copy engine fill a ring of DISTANCE + 1 stages; each
// warpgroup multiplies 64 rows of the block straight from it. Blocks are persistent, so the ring is
// refilled while C is stored, and CLUSTER blocks above one another share each copy of B.
#include "hopper.cuh"

constexpr int STAGES = DISTANCE + 1;
constexpr int GROUPS = BLOCK_M / 64;
constexpr int BOX_BYTES = 64 * K_BYTES;  // 64 rows of one K-block
constexpr int STAGE_BYTES = (BLOCK_M + BLOCK_N) * K_BYTES;
constexpr int OUTBOX_BYTES = 16 * 32 * 4;  // a warp's 16 rows by 32 columns of C
constexpr int OVERLAP = STAGES > 2;  // start a K-block before the last has ended, if a stage can be spared

struct Ring {
    u32 base, stage = 0, parity = 0;

    INLINE u32 panels() const { return base + stage * STAGE_BYTES; }
    INLINE u32 outbox() const { return base + STAGES * STAGE_BYTES; }
    INLINE u32 filled() const { return outbox() + 4 * GROUPS * OUTBOXES * OUTBOX_BYTES + 16 * stage; }
    INLINE u32 emptied() const { return filled() + 8; }
    INLINE void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
};

template <Layout Kind, int Blocks>
INLINE void copy_rows(u32 to, const TensorMap &map, int rows, int row, int k_block, u32 barrier) {
    int byte = Kind == ACROSS_K ? row * ELEMENT_BYTES : Kind == PACKED ? 0 : k_block * K_BYTES;
    int line = Kind == ACROSS_K ? k_block * BLOCK_K : Kind == PACKED ? k_block * rows + row : row;
    copy_box<Blocks>(to, map, byte, line, barrier);
}

// Tells wgmma how the copy engine laid out the boxes from `address`, for 32 bytes of K.
template <Layout Kind> INLINE u64 descriptor(u32 address, int step) {
    constexpr u64 LINE = Kind == ACROSS_K ? 128 : K_BYTES, SWIZZLE = LINE == 128 ? 1 : 2;
    constexpr u64 TO_NEXT_BOX = Kind == ACROSS_K ? BOX_BYTES : 16, TO_NEXT_8_LINES = 8 * LINE;
    u32 start = (address & 0x3FFFF) / 16 + step * (Kind == ACROSS_K ? 16 * LINE : 32) / 16;
    return start | TO_NEXT_BOX / 16 << 16 | TO_NEXT_8_LINES / 16 << 32 | SWIZZLE << 62;
}

template <class Visit> INLINE void for_each_block(const Problem &p, Visit visit) {
    int count = parts(p.m, CLUSTER * BLOCK_M) * parts(p.n, BLOCK_N);
    ROLLED for (int index = blockIdx.x / CLUSTER; index < count; index += gridDim.x / CLUSTER) {
        Origin origin = block_origin(p, index, CLUSTER * BLOCK_M);
        visit(Origin{origin.row + (int)(blockIdx.x % CLUSTER) * BLOCK_M, origin.column});
    }
}

INLINE void produce(const Problem &p, const TensorMap &a, const TensorMap &b, Ring ring) {
    for_each_block(p, [&](Origin origin) {
        ROLLED for (int k_block = 0; k_block < parts(p.k, BLOCK_K); k_block++, ring.advance()) {
            barrier_wait(ring.emptied(), ring.parity ^ 1);
            barrier_expect(ring.filled(), STAGE_BYTES);
            UNROLLED for (int box = 0; box < GROUPS; box++)
                copy_rows<A_LAYOUT, 1>(ring.panels() + box * BOX_BYTES, a, p.m, origin.row + 64 * box,
                                       k_block, ring.filled());
            for (int box = blockIdx.x % CLUSTER; box < BLOCK_N / 64; box += CLUSTER)
                copy_rows<B_LAYOUT, CLUSTER>(ring.panels() + (GROUPS + box) * BOX_BYTES, b, p.n,
                                             origin.column + 64 * box, k_block, ring.filled());
        }
    });
}

// Each warp hands its sums to the copy engine, which writes whole lines and clips them at C's edges.
INLINE void store_by_copy(const GroupSums &sums, const TensorMap &c, u32 outboxes, int row, int column) {
    UNROLLED for (int box = 0; box < BLOCK_N / 32; box++) {
        u32 outbox = outboxes + box % max(OUTBOXES, 1) * OUTBOX_BYTES;
        if (threadIdx.x % 32 == 0) await_box_reads<(OUTBOXES > 1 ? OUTBOXES - 1 : 0)>();
        __syncwarp();
        UNROLLED for (int j = 0; j < 4; j++)
            UNROLLED for (int half = 0; half < 2; half++) {
                const Sum *pair = &sums.tiles[0][4 * box + j][2 * half];
                u32 r = lane_g() + 8 * half, n = 8 * j + 2 * lane_t();
                if (C_ROW_MAJOR) {
                    *(Vector<Sum, 2> *)__cvta_shared_to_generic(outbox + 128 * r +
                                                                (4 * n ^ 16 * (r % 8))) = {pair[0], pair[1]};
                } else {
                    UNROLLED for (int e = 0; e < 2; e++)
                        *(Sum *)__cvta_shared_to_generic(outbox + 64 * (n + e) + (4 * r ^ 16 * (n / 2 % 4))) =
                            pair[e];
                }
            }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
        __syncwarp();
        int first = column + 32 * box;
        if (threadIdx.x % 32 == 0) store_box(outbox, c, C_ROW_MAJOR ? first : row, C_ROW_MAJOR ? row : first);
    }
}

INLINE void consume(const Problem &p, const TensorMap &c, Ring ring, int group) {
    auto release = [](u32 barrier) {
        if (threadIdx.x % 128 < CLUSTER) barrier_arrive(barrier, threadIdx.x % 128);
    };
    for_each_block(p, [&](Origin origin) {
        if (p.prefetch_c) prefetch_result(p, origin, threadIdx.x, 128 * GROUPS);
        GroupSums sums;
        sums.fill(p.initial);
        pin(sums);
        u32 previous = 0;
        ROLLED for (int k_block = 0; k_block < parts(p.k, BLOCK_K); k_block++, ring.advance()) {
            barrier_wait(ring.filled(), ring.parity);
            begin_multiplies();
            UNROLLED for (int step = 0; step < K_BYTES / 32; step++)
                start_multiply_add(sums, descriptor<A_LAYOUT>(ring.panels() + group * BOX_BYTES, step),
                                   descriptor<B_LAYOUT>(ring.panels() + GROUPS * BOX_BYTES, step));
            commit_multiplies();
            await_multiplies<OVERLAP>();
            if (!OVERLAP || k_block) release(OVERLAP ? previous : ring.emptied());
            previous = ring.emptied();
        }
        await_multiplies<0>();
        pin(sums);
        if (OVERLAP) release(previous);
        int warp = threadIdx.x / 32, row = origin.row + 16 * warp;
        if (OUTBOXES)
            store_by_copy(sums, c, ring.outbox() + warp * OUTBOXES * OUTBOX_BYTES, row, origin.column);
        else
            sums.store<1, 1>(p, row, origin.column);
    });
    if (OUTBOXES) await_box_reads<0>();
}

KERNEL __launch_bounds__(128 * GROUPS + 32, 1) __cluster_dims__(CLUSTER, 1, 1)
    gemm(const Problem p, const __grid_constant__ TensorMap a, const __grid_constant__ TensorMap b,
         const __grid_constant__ TensorMap c) {
    extern __shared__ __align__(1024) char memory[];
    Ring ring{shared_address(memory)};
    if (threadIdx.x == 0) {
        for (Ring each = ring; !each.parity; each.advance()) {
            barrier_init(each.filled(), 1);
            barrier_init(each.emptied(), GROUPS * CLUSTER);
        }
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    cluster_sync();
    int group = __shfl_sync(~0u, threadIdx.x / 128, 0);
    if (group < GROUPS)
        consume(p, c, ring, group);
    else if (threadIdx.x % 32 == 0)
        produce(p, a, b, ring);
    cluster_sync();  // no block leaves while another may still signal it
}
