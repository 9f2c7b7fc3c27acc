// Models of the loads, stores, warp-wide instructions and cp.async that sm_80 has.
#include <cmath>

#include "grid.h"

using ptx::Registers;

float item_at(ptx::Type type, const void *items, u32 index) {
    if (type == ptx::S8) return ((const signed char *)items)[index];
    u32 bits = ((const unsigned short *)items)[index];
    if (type == ptx::BF16) return __uint_as_float(bits << 16);
    // fp16's exponent and fraction, moved to where fp32 has them, and then given fp32's bias.
    float magnitude = (bits & 0x7C00) == 0x7C00 ? NAN : __uint_as_float((bits & 0x7FFF) << 13) * 0x1p112f;
    return bits >> 15 ? -magnitude : magnitude;
}

void add_to_sum(ptx::Type type, void *to, const void *from, float products) {
    if (type == ptx::S8)
        *(int *)to = *(const int *)from + (int)products;
    else
        *(float *)to = *(const float *)from + products;
}

u32 __byte_perm(u32 low, u32 high, u32 selectors) {
    u64 bytes = (u64)high << 32 | low;
    u32 result = 0;
    for (int i = 0; i < 4; i++) result |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xFF) << 8 * i;
    return result;
}

// Runs `instruction` once for the whole warp, with a function that gives each lane's operands.
template <class Operands, class Instruction> static void as_warp(Operands operands, Instruction instruction) {
    current->operands = &operands;
    meet(this_warp(), 32, [&](Thread *lanes) {
        instruction([lanes](u32 lane) -> const Operands & { return *(const Operands *)lanes[lane].operands; });
    });
}

u32 __shfl_sync(u32 mask, u32 value, u32 source) {
    if (~mask) fault("a shuffle within part of a warp, which has no model");
    struct Operands {
        u32 value, source, *result;
    };
    u32 result;
    as_warp(Operands{value, source, &result}, [](auto of) {
        for (u32 lane = 0; lane < 32; lane++) *of(lane).result = of(of(lane).source).value;
    });
    return result;
}

void ptx::ld_global_u64(u64 &to, u64 from) { to = *(u64 *)global(from, 8), clock_ns += 8; }
void ptx::ld_shared_u32(u32 &to, u32 from) { to = *(u32 *)current->block->shared(from, 4), clock_ns += 4; }
void ptx::prefetch_global_L2(u64 address) { global(address, 1); }

void ptx::ld_global_v4_u32(Registers to, u64 from) {
    const u32 *word = (u32 *)global(from, 16);
    for (void *each : to) *(u32 *)each = *word++;
    clock_ns += 16;
}

void ptx::st_global_v4_u32(u64 to, Registers from) {
    u32 *word = (u32 *)global(to, 16);
    for (void *each : from) *word++ = *(u32 *)each;
    clock_ns += 16;
}

void ptx::cp_async_cg_shared_global_L2_128B(u32 to, u64 from, u32 size, u32 source_size) {
    char *target = (char *)memset(current->block->shared(to, size), POISON, size);
    const char *source = global(from, size);
    current->copies.open.push_back([=] { memcpy(memset(target, 0, size), source, source_size); });
}

void ptx::cp_async_commit_group() { current->copies.commit(); }
void ptx::cp_async_wait_group(u32 pending) { current->copies.complete_all_but(pending); }

// Lanes 8m to 8m + 7 give the rows of matrix m. Lane 4g + t gets items 2t and 2t + 1 of its row g.
static void ldmatrix(bool transposed, Registers to, u32 line) {
    struct Operands {
        Registers to;
        const unsigned short *row;
    };
    as_warp(Operands{to, (unsigned short *)current->block->shared(line, 16)}, [transposed](auto of) {
        for (u32 matrix = 0; matrix < 4; matrix++)
            for (u32 row = 0; row < 8; row++)
                for (u32 column = 0; column < 8; column++) {
                    u32 g = transposed ? column : row, item = transposed ? row : column;
                    auto *halves = (unsigned short *)of(4 * g + item / 2).to.begin()[matrix];
                    halves[item % 2] = of(8 * matrix + row).row[column];
                }
    });
}

void ptx::ldmatrix_sync_aligned_m8n8_x4_shared_b16(Registers to, u32 line) { ldmatrix(false, to, line); }
void ptx::ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(Registers to, u32 line) { ldmatrix(true, to, line); }

// Lane 4g + t holds word t of each half of K: of A's rows g and g + 8, and of B's column g.
// It holds columns 2t and 2t + 1 of the sums' rows g and g + 8.
void ptx::mma(Type type, Registers d, Registers a, Registers b, Registers c) {
    struct Operands {
        Registers d, a, b, c;
    };
    as_warp(Operands{d, a, b, c}, [type](auto of) {
        u32 in_word = 4 / item_bytes(type), depth = 8 * in_word;
        float rows[16][32], columns[8][32];
        for (u32 lane = 0; lane < 32; lane++)
            for (u32 half = 0; half < 2; half++)
                for (u32 item = 0; item < in_word; item++) {
                    u32 g = lane / 4, k = (4 * half + lane % 4) * in_word + item;
                    rows[g][k] = item_at(type, of(lane).a.begin()[2 * half], item);
                    rows[g + 8][k] = item_at(type, of(lane).a.begin()[2 * half + 1], item);
                    columns[g][k] = item_at(type, of(lane).b.begin()[half], item);
                }
        for (u32 lane = 0; lane < 32; lane++)
            for (u32 i = 0; i < 4; i++) {
                float products = dot(rows[lane / 4 + 8 * (i / 2)], columns[2 * (lane % 4) + i % 2], depth);
                add_to_sum(type, of(lane).d.begin()[i], of(lane).c.begin()[i], products);
            }
        clock_ns += 2 * 16 * 8 * depth;
    });
}
