// Models of sm_90a's barriers in shared memory, bulk tensor copies and wgmma.
#include <array>

#include "grid.h"

using ptx::Registers;

namespace {
constexpr u32 RANK_SHIFT = 24;  // a shared::cluster address has its block's rank plus one above this

MemoryBarrier &barrier_at(Block &block, u32 address) {
    auto found = block.barriers.find(address);
    if (found == block.barriers.end()) fault("the use of an mbarrier before its initialisation");
    return found->second;
}

void update(MemoryBarrier &barrier, int arrivals, int bytes) {
    barrier.awaited -= arrivals, barrier.bytes += bytes;
    if (barrier.awaited < 0) fault("too many arrivals at an mbarrier");
    if (!barrier.awaited && !barrier.bytes) barrier.awaited = barrier.arrivals, barrier.parity ^= 1;
}

// In a swizzle of `span` bytes, an address's bits from 7 up are xored into those from 4 up.
u32 swizzled(u32 address, u32 span) { return address ^ (address >> 3 & (span - 16)); }

// A matrix of bytes, which is moved in boxes whose lines are as long as the swizzle's span.
struct TensorMap {
    u64 address, line_bytes, lines, pitch;
    u32 box_bytes, box_lines;
};

// Calls `visit` with each 16 bytes of a box: their place in shared memory and in the matrix, and how many
// of them lie inside the matrix.
template <class Visit> void for_each_chunk(const TensorMap &map, Block &block, u32 box, Dim at, Visit visit) {
    if (box % 128 || at.x % 16) fault("a misaligned bulk copy");
    for (u32 line = 0; line < map.box_lines; line++)
        for (u32 byte = 0; byte < map.box_bytes; byte += 16) {
            u64 x = at.x + byte, y = at.y + line;
            u64 inside = y < map.lines && x < map.line_bytes ? min(map.line_bytes - x, 16ull) : 0;
            char *in_matrix = inside ? global(map.address + y * map.pitch + x, 16) : nullptr;
            visit(block.shared(swizzled(box + line * map.box_bytes + byte, map.box_bytes), 16), in_matrix, inside);
        }
}

Dim coordinates(Registers at) { return {*(u32 *)at.begin()[0], *(u32 *)at.begin()[1]}; }

void start_load(Block &block, u32 to, TensorMap map, Dim at, u32 barrier_address) {
    MemoryBarrier &barrier = barrier_at(block, barrier_address);
    for_each_chunk(map, block, to, at, [](char *target, char *, u64) { memset(target, POISON, 16); });
    barrier.copies.push_back([=, &block, &barrier] {
        for_each_chunk(map, block, to, at, [](char *target, char *source, u64 inside) {
            memset(target, 0, 16);
            if (inside) memcpy(target, source, inside);
        });
        update(barrier, 0, -int(map.box_bytes * map.box_lines));
    });
}

// Reads 32 bytes of K from one row of an operand, in the manual's canonical layouts with a swizzle.
std::array<float, 32> operand_row(ptx::Type type, u64 descriptor, bool transposed, u32 row) {
    auto field = [descriptor](int first_bit) { return u32(descriptor >> first_bit & 0x3FFF) * 16; };
    u32 start = field(0), leading = field(16), stride = field(32), span = 256 >> (descriptor >> 62);
    if (span == 256) fault("an operand without a swizzle, which has no model");
    u32 size = item_bytes(type);
    std::array<float, 32> items;
    for (u32 k = 0; k < 32 / size; k++) {
        u32 offset = transposed ? row * size / span * leading + row * size % span + k / 8 * stride + k % 8 * span
                                : row / 8 * stride + row % 8 * span + k * size;
        items[k] = item_at(type, current->block->shared(swizzled(start + offset, span), size), 0);
    }
    return items;
}
}  // namespace

// The arguments and the limits are those of the driver's function, for a matrix of bytes. 1 is an invalid value.
extern "C" int cuTensorMapEncodeTiled(TensorMap *map, int type, u32 rank, u64 address, const u64 *extent,
                                      const u64 *pitch, const u32 *box, const u32 *steps, int interleave,
                                      int swizzle, int, int fill) {
    bool modelled = !type && rank == 2 && steps[0] == 1 && steps[1] == 1 && !interleave && !fill &&
                    swizzle && box[0] == 16u << swizzle;
    if (!modelled || (u64)map % 64 || address % 16 || *pitch % 16 || box[1] > 256) return 1;
    *map = {address, extent[0], extent[1], *pitch, box[0], box[1]};
    return 0;
}

void ptx::mbarrier_init_shared_cta_b64(u32 barrier, u32 arrivals) {
    current->block->shared(barrier, 8);
    current->block->barriers[barrier] = {(int)arrivals, (int)arrivals};
}

void ptx::mbarrier_arrive_expect_tx_shared_cta_b64(u32 barrier, u32 bytes) {
    update(barrier_at(*current->block, barrier), 1, bytes);
}

void ptx::mapa_shared_cluster_u32(u32 &to, u32 address, u32 rank) {
    if (rank >= cluster.size()) fault("a block outside the cluster");
    to = address | (rank + 1) << RANK_SHIFT;
}

void ptx::mbarrier_arrive_shared_cluster_b64(u32 barrier) {
    Block &block = barrier >> RANK_SHIFT ? cluster[(barrier >> RANK_SHIFT) - 1] : *current->block;
    update(barrier_at(block, barrier % (1 << RANK_SHIFT)), 1, 0);
}

void ptx::mbarrier_try_wait_parity_shared_cta_b64(u32 &done, u32 address, u32 parity) {
    MemoryBarrier &barrier = barrier_at(*current->block, address);
    wait_until([&] {
        for (; barrier.parity == parity && !barrier.copies.empty(); barrier.copies.pop_back())
            barrier.copies.back()();
        return barrier.parity != parity;
    });
    done = true;
}

void ptx::cp_async_bulk_tensor_2d_shared_cluster_global_mbarrier_complete_tx_bytes(u32 to, u64 map,
                                                                                   Registers at, u32 barrier) {
    start_load(*current->block, to, *(TensorMap *)map, coordinates(at), barrier);
}

void ptx::cp_async_bulk_tensor_2d_shared_cluster_global_mbarrier_complete_tx_bytes_multicast_cluster(
    u32 to, u64 map, Registers at, u32 barrier, u32 blocks) {
    for (u32 rank = 0; rank < cluster.size(); rank++)
        if (blocks >> rank & 1) start_load(cluster[rank], to, *(TensorMap *)map, coordinates(at), barrier);
}

void ptx::cp_async_bulk_tensor_2d_global_shared_cta_bulk_group(u64 map, Registers at, u32 from) {
    current->bulk_stores.open.push_back([map = *(TensorMap *)map, at = coordinates(at), from] {
        for_each_chunk(map, *current->block, from, at, [](char *source, char *target, u64 inside) {
            if (inside) memcpy(target, source, 16);
        });
    });
}

void ptx::cp_async_bulk_commit_group() { current->bulk_stores.commit(); }
void ptx::cp_async_bulk_wait_group_read(u32 pending) { current->bulk_stores.complete_all_but(pending); }

// Warp w of the four has rows 16w to 16w + 15, and of every 8 columns a lane holds what it does after mma.
void ptx::wgmma(Type type, u32 columns, Registers d, u64 a, u64 b, int scale_d, int scale_a, int scale_b,
                bool transposed_a, bool transposed_b) {
    if (scale_d != 1 || scale_a != 1 || scale_b != 1) fault("a scaled wgmma, which has no model");
    if (d.size() != columns / 2) fault("a wgmma with the wrong number of sums");
    current->operands = &d;
    meet(current->block->warpgroups[current->index / 128], 128, [&](Thread *group) {
        std::vector<std::vector<void *>> sums;
        for (u32 i = 0; i < 128; i++) sums.emplace_back(*(const Registers *)group[i].operands);
        group->multiplies.open.push_back([=, sums = std::move(sums)] {
            std::array<float, 32> of_a[64], of_b[256];
            for (u32 row = 0; row < 64; row++) of_a[row] = operand_row(type, a, transposed_a, row);
            for (u32 row = 0; row < columns; row++) of_b[row] = operand_row(type, b, transposed_b, row);
            u32 depth = 32 / item_bytes(type);
            for (u32 thread = 0; thread < 128; thread++)
                for (u32 i = 0; i < columns / 2; i++) {
                    u32 row = thread / 32 * 16 + thread % 32 / 4 + i / 2 % 2 * 8;
                    u32 column = i / 4 * 8 + thread % 4 * 2 + i % 2;
                    void *sum = sums[thread][i];
                    add_to_sum(type, sum, sum, dot(of_a[row].data(), of_b[column].data(), depth));
                }
            clock_ns += 2 * 64 * columns * depth;
        });
    });
}

void ptx::wgmma_commit_group_sync_aligned() {
    meet(current->block->warpgroups[current->index / 128], 128, [](Thread *group) { group->multiplies.commit(); });
}

void ptx::wgmma_wait_group_sync_aligned(u32 pending) {
    meet(current->block->warpgroups[current->index / 128], 128,
         [pending](Thread *group) { group->multiplies.complete_all_but(pending); });
}
