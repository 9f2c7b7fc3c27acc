// The block's warps copy its panels into a ring in shared memory with cp.async, DISTANCE K-blocks ahead.
#include "tiles.cuh"

constexpr int STAGE_BYTES = (BLOCK_M + BLOCK_N) * K_BYTES;
constexpr int STEPS = K_BYTES / 32;
// Copies are spread over a K-block's steps, unless that same K-block has to wait for them.
constexpr int COPYING_STEPS = DISTANCE > 1 ? STEPS - 1 : 1;

template <Layout Kind, int BlockRows, int Rows, bool IsA> struct Operand : Panel<Kind, BlockRows> {
    using Base = Panel<Kind, BlockRows>;
    using Base::Base;
    using Fragments = u32[Rows / 8][2];
    static constexpr int WIDTH = Base::LINE_BYTES, CHUNKS = WIDTH / 16;
    static constexpr int STAGE_OFFSET = IsA ? 0 : BLOCK_M * K_BYTES;
    // ldmatrix transposes 16-bit items only, so int8 across K arrives two rows at a time.
    static constexpr bool PAIRED = Base::ACROSS && ELEMENT_BYTES == 1;
    static constexpr int RUN = PAIRED ? 2 : 1;

    // Swizzled, so that the eight lines of one ldmatrix lie in different banks. Repeats every 16 lines.
    static INLINE u32 offset(u32 line, u32 chunk) {
        u32 key = PAIRED ? (line & 1) | (line >> 1 & 6) : line % 8;
        return line * WIDTH + 16 * (chunk ^ key / parts(8, CHUNKS));
    }

    // Starts part `part` of `count` of this thread's copies. What lies outside the matrix becomes zero.
    INLINE void copy(u32 stage, int k_block, int part, int count, bool wanted) const {
        constexpr int STRIDE = WARP_THREADS / CHUNKS, COPIES = parts(Base::LINES, STRIDE);
        u32 first = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        UNROLLED for (int i = 0; i < COPIES; i++) {
            if (i * count / COPIES != part) continue;
            u32 line = first + i * STRIDE;
            u32 to = stage + offset(first + i * STRIDE % 16, chunk) +
                     (STAGE_OFFSET + i * STRIDE / 16 * 16 * WIDTH);
            int valid = this->inside(k_block, line, 16 * chunk);
            const char *from = valid ? this->at(k_block, line, 16 * chunk) : this->start;
            int copies = wanted && (STRIDE <= Base::LINES || line < Base::LINES);
            asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0;"
                         "@p cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2; }"
                         :
                         : "r"(to), "l"(from), "r"(valid), "r"(copies));
        }
    }

    // Where this lane points ldmatrix for the warp's first 16 rows and first 32 bytes of K.
    static INLINE u32 lane_offset(int first_row) {
        u32 matrix = threadIdx.x % 32 / 8, line = threadIdx.x % 8;
        if (PAIRED)
            return offset(8 * (matrix & 2) + 2 * (line & 6) + 2 * (matrix & 1) + (line & 1), first_row / 16);
        u32 group = IsA ? matrix % 2 : matrix / 2, half = IsA ? matrix / 2 : matrix % 2;
        return Base::ACROSS ? offset(8 * half + line, first_row / 8 + group)
                            : offset(first_row + 8 * group + line, half);
    }

    static INLINE void load(Fragments &to, u32 stage, u32 lane, int step) {
        UNROLLED for (int i = 0; i < Rows / 8; i += 2) {
            int line = Base::ACROSS ? step * 32 / ELEMENT_BYTES : 8 * i;
            int byte = Base::ACROSS ? 8 * i * ELEMENT_BYTES : 32 * step;
            u32 from = stage + (lane ^ byte) + (STAGE_OFFSET + line * WIDTH), m[4];
            if constexpr (Base::ACROSS)
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                             : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                             : "r"(from));
            else
                asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                             : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
                             : "r"(from));
            UNROLLED for (int group = 0; group < 2; group++)
                UNROLLED for (int half = 0; half < 2; half++)
                    to[i + group][half] =
                        PAIRED ? __byte_perm(m[2 * half], m[2 * half + 1], group ? 0x7531 : 0x6420)
                               : m[IsA ? 2 * half + group : 2 * group + half];
        }
    }
};

INLINE void commit_copies() { asm volatile("cp.async.commit_group;"); }

INLINE void await_oldest_stage() {
    asm volatile("cp.async.wait_group %0;" ::"n"(DISTANCE ? DISTANCE - 1 : 0) : "memory");
    __syncthreads();
}

KERNEL __launch_bounds__(WARP_THREADS, 1) gemm(const Problem p) {
    extern __shared__ __align__(128) char memory[];
    using A = Operand<A_LAYOUT, BLOCK_M, SUB_M, true>;
    using B = Operand<B_LAYOUT, BLOCK_N, SUB_N, false>;
    Origin origin = block_origin(p, blockIdx.x, BLOCK_M);
    A a(p.a, p.a_pitch, p.m, p.k, origin.row);
    B b(p.b, p.b_pitch, p.n, p.k, origin.column);
    int k_blocks = parts(p.k, BLOCK_K);
    u32 ring = shared_address(memory), a_lane = A::lane_offset(warp_row()),
        b_lane = B::lane_offset(warp_column());
    auto copy = [&](u32 stage, int k_block, int part, int count) {
        a.copy(stage, k_block, part, count, k_block < k_blocks);
        b.copy(stage, k_block, part, count, k_block < k_blocks);
        if (part == count - 1) commit_copies();
    };
    A::Fragments of_a[2];
    B::Fragments of_b[2];
    auto load = [&](u32 stage, int step) {
        A::load(of_a[step % 2], stage, a_lane, step);
        B::load(of_b[step % 2], stage, b_lane, step);
    };

    ROLLED for (int k_block = 0; k_block < max(DISTANCE, 1); k_block++)
        copy(ring + k_block * STAGE_BYTES, k_block, 0, 1);
    if (p.prefetch_c) prefetch_result(p, origin, threadIdx.x, WARP_THREADS);
    Sums<SUB_M, SUB_N> sums;
    sums.fill(p.initial);
    u32 reading = ring, writing = ring + DISTANCE * STAGE_BYTES;
    await_oldest_stage();
    load(reading, 0);

    // Each step's fragments are loaded during the step before, across the barrier too.
    ROLLED for (int k_block = 0; k_block < k_blocks; k_block++) {
        UNROLLED for (int step = 0; step < STEPS; step++) {
            if (step == STEPS - 1) {
                if (!DISTANCE) {
                    __syncthreads();
                    copy(ring, k_block + 1, 0, 1);
                }
                await_oldest_stage();
                writing = reading;
                reading = reading == ring + DISTANCE * STAGE_BYTES ? ring : reading + STAGE_BYTES;
            }
            load(reading, (step + 1) % STEPS);
            if (DISTANCE && step < COPYING_STEPS) copy(writing, k_block + DISTANCE, step, COPYING_STEPS);
            sums.multiply_add(of_a[step % 2], of_b[step % 2]);
        }
    }
    sums.store<A::RUN, B::RUN>(p, origin.row + warp_row(), origin.column + warp_column());
}
