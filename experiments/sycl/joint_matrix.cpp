// C = A B in bf16 with SYCL's joint_matrix, and as plain loops to check it against. README.md has the commands.
//
// A is row-major. B is packed as the matrix unit takes it: panels of 16 columns, in which each row holds two
// values of K for every column.
#include <membench.h>

#include <cstdio>
#include <cstdlib>
#include <sycl/sycl.hpp>

namespace oneapi = sycl::ext::oneapi::experimental;
namespace matrix = oneapi::matrix;
using bf16 = sycl::ext::oneapi::bfloat16;
using sycl::sub_group;

constexpr int M = 256, N = 256, K = 4096;
constexpr int TILE = 16, TILE_K = 32; // one joint_matrix
constexpr int LANES = 16;             // of a sub-group
// The outer level: a work-group's block of C. The inner level: a sub-group's tiles, which stay in registers.
constexpr int BLOCK = 128, TILES = 2, SUB_BLOCK = TILES * TILE;
constexpr int SUB_BLOCKS = BLOCK / SUB_BLOCK;

using a_tile = matrix::joint_matrix<sub_group, bf16, matrix::use::a, TILE, TILE_K, matrix::layout::row_major>;
using b_tile =
    matrix::joint_matrix<sub_group, bf16, matrix::use::b, TILE_K, TILE, matrix::layout::ext_intel_packed>;
using c_tile = matrix::joint_matrix<sub_group, float, matrix::use::accumulator, TILE, TILE>;

struct operands {
    bf16 *a, *b;
    float *c;

    bf16 *a_at(int row, int k) const { return a + row * K + k; }
    bf16 *b_at(int k, int column) const {
        return b + column / TILE * K * TILE + k / 2 * 2 * TILE + column % TILE * 2 + k % 2;
    }
};

[[noreturn]] static void refuse(const char *reason) {
    std::fprintf(stderr, "%s\n", reason);
    std::_Exit(1); // several threads may get here, and must not all run the destructors
}

static operands operands_of(const mb_args *args) {
    if (MB_COUNT(a, bf16) != M * K || MB_COUNT(b, bf16) != K * N || MB_COUNT(c, float) != M * N)
        refuse("the buffers must hold M x K, K x N and M x N elements");
    return {(bf16 *)MB_BUFFER(a), (bf16 *)MB_BUFFER(b), (float *)MB_BUFFER(c)};
}

template <typename T> static auto global(T *pointer) {
    using namespace sycl::access;
    return sycl::address_space_cast<address_space::global_space, decorated::no>(pointer);
}

// A tile of A, or of packed B, is 16 rows of 64 bytes.
static void prefetch(sub_group group, bf16 *tile, int stride) {
    matrix::joint_matrix_prefetch<TILE, TILE_K>(group, tile, stride, matrix::layout::row_major,
                                                oneapi::properties{oneapi::prefetch_hint_L2});
}

// The sub-blocks of a block share their operands, so only its first row fetches B, and its first column A.
static void multiply_sub_block(sub_group group, operands of, int row, int column, int distance) {
    c_tile sums[TILES][TILES];
#pragma unroll
    for (int i = 0; i < TILES * TILES; i++) matrix::joint_matrix_fill(group, sums[i / TILES][i % TILES], 0);

    for (int k = 0; k < K; k += TILE_K) {
        const int ahead = k + distance * TILE_K;
        const bool prefetches = distance > 0 && ahead < K;
        a_tile a[TILES];
        b_tile b[TILES];
#pragma unroll
        for (int i = 0; i < TILES; i++) {
            if (prefetches && column % BLOCK == 0) prefetch(group, of.a_at(row + i * TILE, ahead), K);
            if (prefetches && row % BLOCK == 0) prefetch(group, of.b_at(ahead, column + i * TILE), 2 * TILE);
            matrix::joint_matrix_load(group, a[i], global(of.a_at(row + i * TILE, k)), K);
            matrix::joint_matrix_load(group, b[i], global(of.b_at(k, column + i * TILE)), 2 * TILE);
        }
#pragma unroll
        for (int i = 0; i < TILES * TILES; i++) {
            c_tile &sum = sums[i / TILES][i % TILES];
            matrix::joint_matrix_mad(group, sum, a[i / TILES], b[i % TILES], sum);
        }
    }

#pragma unroll
    for (int i = 0; i < TILES * TILES; i++) {
        float *corner = of.c + (row + i / TILES * TILE) * N + column + i % TILES * TILE;
        matrix::joint_matrix_store(group, sums[i / TILES][i % TILES], global(corner), N, matrix::layout::row_major);
    }
}

MB_KERNEL(blocked) {
    static sycl::queue queue{sycl::cpu_selector_v};
    static const bool has_matrix_unit = queue.get_device().has(sycl::aspect::ext_intel_matrix);
    if (!has_matrix_unit) refuse("joint_matrix needs a CPU with AMX");
    const operands of = operands_of(args);
    const int distance = MB_PARAMETER(distance);
    const sycl::nd_range<2> grid({M / SUB_BLOCK, N / SUB_BLOCK * LANES}, {SUB_BLOCKS, SUB_BLOCKS * LANES});
    const auto kernel = [=](sycl::nd_item<2> item) [[sycl::reqd_sub_group_size(LANES)]] {
        const int row = item.get_global_id(0) * SUB_BLOCK, column = item.get_global_id(1) / LANES * SUB_BLOCK;
        multiply_sub_block(item.get_sub_group(), of, row, column, distance);
    };
    queue.parallel_for(grid, kernel).wait();
    return 0;
}

// It starts no thread, so under --team each thread calls it, and all store the same sums.
MB_KERNEL(plain) {
    const operands of = operands_of(args);
    for (int row = 0; row < M; row++)
        for (int column = 0; column < N; column++) {
            float sum = 0;
            for (int k = 0; k < K; k++) sum += float(*of.a_at(row, k)) * float(*of.b_at(k, column));
            of.c[row * N + column] = sum;
        }
    return 0;
}
