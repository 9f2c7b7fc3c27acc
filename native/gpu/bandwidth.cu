// Streaming kernels over 16-byte vectors, and their checks.
//
// Each array is covered gridDim.y * passes times in one launch. Small arrays take a grid that is
// resident all at once and repeats `passes` times, so that every SM keeps its own part in its L1.
// Large ones take a block per UNROLL * blockDim.x vectors, so that memory is walked in order.
#include "common.cuh"

constexpr u32 TOTALS = 256;  // a read's checksum is spread over so many 128-byte lines
constexpr float SCALE = 3.0f;

// Floats in [1, 2) with random mantissas.
INLINE uint4 pattern(u64 index, u32 seed) {
    u32 x = ((u32)index ^ seed) * 0x9E3779B1u;
    x ^= x >> 15;
    auto word = [x](u32 odd) { return (x * odd) >> 9 | 0x3F800000u; };
    return {word(0x85EBCA6Bu), word(0xC2B2AE35u), word(0x27D4EB2Fu), word(0x165667B1u)};
}

INLINE u32 scaled_sum(u32 b, u32 c) {
    return __float_as_uint(fmaf(SCALE, __uint_as_float(c), __uint_as_float(b)));
}
INLINE uint4 scaled_sum(uint4 b, uint4 c) {
    return {scaled_sum(b.x, c.x), scaled_sum(b.y, c.y), scaled_sum(b.z, c.z), scaled_sum(b.w, c.w)};
}

template <bool ThroughL1 = true> INLINE uint4 load(const uint4 *from) {
    uint4 v;
    if constexpr (ThroughL1)
        asm volatile("ld.global.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "l"(from));
    else
        asm volatile("ld.global.cg.v4.u32 {%0,%1,%2,%3}, [%4];"
                     : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w)
                     : "l"(from));
    return v;
}

INLINE void store(uint4 *to, uint4 v) {
    asm volatile("st.global.v4.u32 [%4], {%0,%1,%2,%3};" ::"r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w), "l"(to));
}

// A block owns `share` consecutive vectors. All of a group's loads are issued before its first use.
template <class Get, class Put> INLINE void stream(u64 count, u32 share, u32 passes, Get get, Put put) {
    u64 first = (u64)blockIdx.x * share;
    u32 end = (u32)min((u64)share, count - first);
    ROLLED for (u32 pass = 0; pass < passes; pass++) {
        u32 i = threadIdx.x;
        ROLLED for (; i + (UNROLL - 1) * THREADS < end; i += UNROLL * THREADS) {
            uint4 values[UNROLL];
            UNROLLED for (int j = 0; j < UNROLL; j++)
                values[j] = get(first + i + j * THREADS);
            UNROLLED for (int j = 0; j < UNROLL; j++)
                put(first + i + j * THREADS, values[j]);
        }
        ROLLED for (; i < end; i += THREADS)
            put(first + i, get(first + i));
    }
}

INLINE void add_to_totals(u32 *totals, u32 sum) {
    UNROLLED for (int lanes = 16; lanes; lanes /= 2)
        sum += __shfl_down_sync(~0u, sum, lanes);
    if (threadIdx.x % 32 == 0) atomicAdd(totals + grid_thread() / 32 % TOTALS * 32, sum);
}

template <bool ThroughL1> INLINE void sum_up(u32 *totals, const uint4 *b, u64 count, u32 share, u32 passes) {
    u32 sum = 0;
    stream(
        count, share, passes, [&](u64 i) { return load<ThroughL1>(b + i); },
        [&](u64, uint4 v) { sum += v.x + v.y + v.z + v.w; });
    add_to_totals(totals, sum);
}

#define STREAM_KERNEL(name)                                                                                  \
    KERNEL __launch_bounds__(THREADS)                                                                        \
        name(uint4 *a, const uint4 *b, const uint4 *c, u64 count, u32 share, u32 passes, u32 seed)

STREAM_KERNEL(read) { sum_up<true>((u32 *)a, b, count, share, passes); }
STREAM_KERNEL(read_l2) { sum_up<false>((u32 *)a, b, count, share, passes); }

STREAM_KERNEL(write) {
    stream(
        count, share, passes, [&](u64 i) { return pattern(i, seed); },
        [&](u64 i, uint4 v) { store(a + i, v); });
}

STREAM_KERNEL(copy) {
    stream(
        count, share, passes, [&](u64 i) { return load(b + i); }, [&](u64 i, uint4 v) { store(a + i, v); });
}

STREAM_KERNEL(triad) {
    stream(
        count, share, passes, [&](u64 i) { return scaled_sum(load(b + i), load(c + i)); },
        [&](u64 i, uint4 v) { store(a + i, v); });
}

// The set-up and the checks share no indexing with the kernels above.
KERNEL fill(uint4 *a, u64 count, u32 seed) {
    for (u64 i = grid_thread(); i < count; i += grid_threads()) a[i] = pattern(i, seed);
}

KERNEL sum_pattern(u32 *totals, u64 count, u32 seed) {
    u32 sum = 0;
    for (u64 i = grid_thread(); i < count; i += grid_threads()) {
        uint4 v = pattern(i, seed);
        sum += v.x + v.y + v.z + v.w;
    }
    add_to_totals(totals, sum);
}

KERNEL find_first_wrong(const uint4 *a, u64 count, u32 seed, int is_triad, u64 *first) {
    for (u64 i = grid_thread(); i < count; i += grid_threads()) {
        uint4 found = a[i],
              due = is_triad ? scaled_sum(pattern(i, seed), pattern(i, ~seed)) : pattern(i, seed);
        if (found.x != due.x || found.y != due.y || found.z != due.z || found.w != due.w) atomicMin(first, i);
    }
}
