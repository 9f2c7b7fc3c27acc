// Warps load their tiles straight from global memory, and share the prefetch of the block's later panels.
#include "tiles.cuh"

constexpr int PREFETCH_BYTES = 64;  // between one prefetch and the next

// A sum does not depend on the order of K, so lane t takes bytes 16t to 16t + 15 of every 64: one load
// feeds two multiplies.
template <Layout Kind, int BlockRows, int Rows, bool IsA> struct Operand : Panel<Kind, BlockRows> {
    using Base = Panel<Kind, BlockRows>;
    using Base::Base;
    using Fragments = u32[2][Rows / 8][2];
    static constexpr int RUN = Base::ACROSS ? smaller(16 / ELEMENT_BYTES, Rows / 8) : 1;

    INLINE void prefetch(int k_block, bool into_l1) const {
        constexpr int PIECES = parts(Base::LINE_BYTES, PREFETCH_BYTES), TOTAL = Base::LINES * PIECES;
        constexpr int PACKS = Kind == PACKED ? K_BYTES / PACK_BYTES : 1;
        UNROLLED for (int first = 0; first < TOTAL; first += WARP_THREADS) {
            u32 i = first + threadIdx.x, line = i / PIECES, byte = i % PIECES * PREFETCH_BYTES;
            if (Kind == PACKED) {
                u32 offset = i / PACKS * PREFETCH_BYTES;
                line = offset / PACK_BYTES, byte = i % PACKS * PACK_BYTES + offset % PACK_BYTES;
            }
            if (i < TOTAL && line < Base::LINES && this->inside(k_block, line, byte))
                prefetch_line(this->at(k_block, line, byte), into_l1);
        }
    }

    INLINE void load(Fragments &to, int k_block, int step, int first_row) const {
        if constexpr (Base::ACROSS)
            load_transposing(to, k_block, step, first_row);
        else
            load_along_k(to, k_block, step, first_row);
    }

    // From `lines_on` and `bytes_on` past a lane's own place: constants, so a lane keeps one address.
    template <int Words>
    INLINE Vector<u32, Words> load_checked(int k_block, int line, int byte, int lines_on,
                                           int bytes_on) const {
        Vector<u32, Words> loaded{};
        const char *from = this->at(k_block, line, byte) + bytes_on +
                           (i64)lines_on * (Kind == PACKED ? PACK_BYTES : this->pitch);
        if (this->inside(k_block, line + lines_on, byte + bytes_on))
            loaded = *(const Vector<u32, Words> *)from;
        return loaded;
    }

    INLINE void load_along_k(Fragments &to, int k_block, int step, int first_row) const {
        int byte = 64 * step + 16 * lane_t(), valid = this->inside(k_block, 0, byte);
        // mma wants two rows of A in alternate registers. ptxas would repeat plain moves for every mma.
        u32 all = IsA ? ~(this->pitch >> 31) : ~0u;
        UNROLLED for (int i = 0; i < Rows / 8; i++) {
            auto loaded = load_checked<4>(k_block, first_row + lane_g(), byte, 8 * i, 0);
            UNROLLED for (int w = 0; w < 4; w++) {
                u32 before_end_of_k = CHECKED ? __funnelshift_lc(~0u, 0, 8 * max(0, valid - 4 * w)) : all;
                to[w / 2][i][w % 2] = loaded.items[w] & before_end_of_k;
            }
        }
    }

    INLINE void load_transposing(Fragments &to, int k_block, int step, int first_row) const {
        constexpr int DEPTH = 16 / ELEMENT_BYTES, WORDS = RUN * ELEMENT_BYTES / 4;
        UNROLLED for (int i = 0; i < Rows / 8; i += RUN) {
            Vector<u32, WORDS> lines[DEPTH];
            UNROLLED for (int d = 0; d < DEPTH; d++)
                lines[d] = load_checked<WORDS>(k_block, lane_t() * DEPTH,
                                               (first_row + lane_g() * RUN) * ELEMENT_BYTES,
                                               4 * DEPTH * step + d, 8 * i * ELEMENT_BYTES);
            UNROLLED for (int r = 0; r < RUN; r++)
                UNROLLED for (int w = 0; w < 4; w++) {
                    auto pair = [&](int d) {
                        if (ELEMENT_BYTES == 2) return lines[d].items[r * ELEMENT_BYTES / 4];
                        constexpr int E = 2 / ELEMENT_BYTES;
                        return __byte_perm(lines[E * d].items[r / 4], lines[E * d + E - 1].items[r / 4],
                                           r & 2 ? 0x7362 : 0x5140);
                    };
                    to[w / 2][i + r][w % 2] =
                        __byte_perm(pair(2 * w), pair(2 * w + 1), r & 1 ? 0x7632 : 0x5410);
                }
        }
    }
};

KERNEL __launch_bounds__(WARP_THREADS, 1) gemm(const Problem p) {
    using A = Operand<A_LAYOUT, BLOCK_M, SUB_M, true>;
    using B = Operand<B_LAYOUT, BLOCK_N, SUB_N, false>;
    Origin origin = block_origin(p, blockIdx.x, BLOCK_M);
    A a(p.a, p.a_pitch, p.m, p.k, origin.row);
    B b(p.b, p.b_pitch, p.n, p.k, origin.column);
    int k_blocks = parts(p.k, BLOCK_K);
    auto prefetch = [&](int k_block) {
        a.prefetch(k_block, p.into_l1);
        b.prefetch(k_block, p.into_l1);
    };

    if (p.prefetch_c) prefetch_result(p, origin, threadIdx.x, WARP_THREADS);
    ROLLED for (int k_block = 0; k_block < min(p.distance, k_blocks); k_block++)
        prefetch(k_block);
    Sums<SUB_M, SUB_N> sums;
    sums.fill(p.initial);
    ROLLED for (int k_block = 0; k_block < k_blocks; k_block++) {
        if (p.distance && k_block + p.distance < k_blocks) prefetch(k_block + p.distance);
        ROLLED for (int step = 0; step < K_BYTES / 64; step++) {
            A::Fragments of_a;
            B::Fragments of_b;
            a.load(of_a, k_block, step, warp_row());
            b.load(of_b, k_block, step, warp_column());
            sums.multiply_add(of_a[0], of_b[0]);
            sums.multiply_add(of_a[1], of_b[1]);
        }
    }
    sums.store<A::RUN, B::RUN>(p, origin.row + warp_row(), origin.column + warp_column());
}
