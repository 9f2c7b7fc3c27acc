// Hopper's instructions for the warpgroup GEMM: barriers, the bulk tensor copy and wgmma. Needs sm_90a.
#pragma once
#include "tiles.cuh"

struct alignas(64) TensorMap {
    u64 opaque[16];
};

INLINE void barrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
}

INLINE void barrier_expect(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

// Arrives at the same barrier in the cluster's block `rank`.
INLINE void barrier_arrive(u32 barrier, int rank) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(barrier),
                 "r"(rank)
                 : "memory");
}

INLINE void barrier_wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
                 "@!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

INLINE void cluster_sync() { asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory"); }

// Copies one box to the same place in `Blocks` blocks of the cluster. What lies outside the matrix is zero.
template <int Blocks> INLINE void copy_box(u32 to, const TensorMap &map, int byte, int line, u32 barrier) {
#define BULK_COPY "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    if constexpr (Blocks == 1)
        asm volatile(BULK_COPY " [%0], [%1, {%2, %3}], [%4];" ::"r"(to), "l"(&map), "r"(byte), "r"(line),
                     "r"(barrier)
                     : "memory");
    else
        asm volatile(BULK_COPY ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to), "l"(&map),
                     "r"(byte), "r"(line), "r"(barrier), "h"((unsigned short)((1 << Blocks) - 1))
                     : "memory");
}

INLINE void store_box(u32 from, const TensorMap &map, int item, int line) {
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];"
                 "cp.async.bulk.commit_group;" ::"l"(&map),
                 "r"(4 * item), "r"(line), "r"(from)
                 : "memory");
}

// Until all but the last `Pending` of this thread's boxes have left shared memory.
template <int Pending> INLINE void await_box_reads() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Pending) : "memory");
}

// wgmma names each of its accumulators, after the two descriptors.
#define NAMES_64                                                                                             \
    "%2,%3,%4,%5,%6,%7,%8,%9,%10,%11,%12,%13,%14,%15,%16,%17"                                                \
    ",%18,%19,%20,%21,%22,%23,%24,%25,%26,%27,%28,%29,%30,%31,%32,%33"
#define NAMES_128                                                                                            \
    NAMES_64                                                                                                 \
    ",%34,%35,%36,%37,%38,%39,%40,%41,%42,%43,%44,%45,%46,%47,%48,%49"                                       \
    ",%50,%51,%52,%53,%54,%55,%56,%57,%58,%59,%60,%61,%62,%63,%64,%65"
#define NAMES_256                                                                                            \
    NAMES_128                                                                                                \
    ",%66,%67,%68,%69,%70,%71,%72,%73,%74,%75,%76,%77,%78,%79,%80,%81"                                       \
    ",%82,%83,%84,%85,%86,%87,%88,%89,%90,%91,%92,%93,%94,%95,%96,%97"                                       \
    ",%98,%99,%100,%101,%102,%103,%104,%105,%106,%107,%108,%109,%110,%111,%112,%113"                         \
    ",%114,%115,%116,%117,%118,%119,%120,%121,%122,%123,%124,%125,%126,%127,%128,%129"
#define SUMS_8(d, j) SUM(d[j][0]), SUM(d[j][1]), SUM(d[j][2]), SUM(d[j][3])
#define SUMS_32(d, j) SUMS_8(d, j), SUMS_8(d, j + 1), SUMS_8(d, j + 2), SUMS_8(d, j + 3)
#define SUMS_64(d, j) SUMS_32(d, j), SUMS_32(d, j + 4)
#define SUMS_128(d, j) SUMS_64(d, j), SUMS_64(d, j + 8)
#define SUMS_256(d, j) SUMS_128(d, j), SUMS_128(d, j + 16)

#define JOINED(a, b) a##b
#define JOIN(a, b) JOINED(a, b)
#define QUOTED(text) #text
#define QUOTE(text) QUOTED(text)

#if DTYPE == INT8
#define WGMMA_TYPES "k32.s32.s8.s8"
#define WGMMA_OPTIONS ""
#else
#if DTYPE == BF16
#define WGMMA_TYPES "k16.f32.bf16.bf16"
#else
#define WGMMA_TYPES "k16.f32.f16.f16"
#endif
#define WGMMA_OPTIONS ", 1, 1, " QUOTE(JOIN(TRANSPOSED_, A_LAYOUT)) ", " QUOTE(JOIN(TRANSPOSED_, B_LAYOUT))
#define TRANSPOSED_ALONG_K 0
#define TRANSPOSED_ACROSS_K 1
#define TRANSPOSED_PACKED 0
#endif

using GroupSums = Sums<16, BLOCK_N>;

// Starts adding the products of 32 bytes of K to a warpgroup's 64 x BLOCK_N sums.
INLINE void start_multiply_add(GroupSums &sums, u64 a, u64 b) {
    asm volatile("wgmma.mma_async.sync.aligned.m64n" QUOTE(BLOCK_N) WGMMA_TYPES
                 " {" JOIN(NAMES_, BLOCK_N) "}, %0, %1, 1" WGMMA_OPTIONS ";"
                 : "+l"(a), "+l"(b), JOIN(SUMS_, BLOCK_N)(sums.tiles[0], 0));
}

INLINE void begin_multiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_multiplies() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending> INLINE void await_multiplies() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// The compiler does not know that wgmma is asynchronous: no other use of the sums may move across this.
INLINE void pin(GroupSums &sums) { asm volatile("" : JOIN(SUMS_, BLOCK_N)(sums.tiles[0], 0)::"memory"); }
