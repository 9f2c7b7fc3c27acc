// What a kernel sees. Every kernel's build reads this, so it includes next to nothing.
#pragma once
#include <initializer_list>

#define __global__
#define __device__
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)

using u32 = unsigned int;
using u64 = unsigned long long;

struct alignas(16) uint4 {
    u32 x, y, z, w;
};
struct Dim {
    u32 x, y;
};

#pragma GCC visibility push(default)
extern Dim threadIdx, blockIdx, blockDim, gridDim;

[[noreturn]] void fault(const char *what);
char *dynamic_shared_memory();
u64 __cvta_generic_to_shared(const void *pointer);
void *__cvta_shared_to_generic(u64 address);
void __syncthreads();
void __syncwarp();
u32 __shfl_sync(u32 mask, u32 value, u32 lane);
u32 __byte_perm(u32 low, u32 high, u32 selectors);
u64 clock64();

// A model has its instruction's name, with underscores, and its operands in the same order.
namespace ptx {
using Registers = std::initializer_list<void *>;
enum Type { BF16, F16, S8 };

u64 globaltimer();
void ld_global_u64(u64 &to, u64 from);
void ld_shared_u32(u32 &to, u32 from);
void ld_global_v4_u32(Registers to, u64 from);
void st_global_v4_u32(u64 to, Registers from);
void prefetch_global_L2(u64 address);
inline void ld_global_cg_v4_u32(Registers to, u64 from) { ld_global_v4_u32(to, from); }
inline void prefetch_global_L1(u64 address) { prefetch_global_L2(address); }
inline void mov_u64(u64 &to, u64 from) { to = from; }
inline void setp_ne_b32(u32 &to, u32 a, u32 b) { to = a != b; }

void cp_async_cg_shared_global_L2_128B(u32 to, u64 from, u32 size, u32 source_size);
void cp_async_commit_group();
void cp_async_wait_group(u32 pending);
void ldmatrix_sync_aligned_m8n8_x4_shared_b16(Registers to, u32 line);
void ldmatrix_sync_aligned_m8n8_x4_trans_shared_b16(Registers to, u32 line);

void mma(Type type, Registers d, Registers a, Registers b, Registers c);
#define MMA_MODEL(shape, type)                                                                               \
    inline void mma_sync_aligned_##shape(Registers d, Registers a, Registers b, Registers c) {               \
        mma(type, d, a, b, c);                                                                               \
    }
MMA_MODEL(m16n8k16_row_col_f32_bf16_bf16_f32, BF16)
MMA_MODEL(m16n8k16_row_col_f32_f16_f16_f32, F16)
MMA_MODEL(m16n8k32_row_col_s32_s8_s8_s32, S8)

void mbarrier_init_shared_cta_b64(u32 barrier, u32 arrivals);
void mbarrier_arrive_expect_tx_shared_cta_b64(u32 barrier, u32 bytes);
void mbarrier_arrive_shared_cluster_b64(u32 barrier);
void mbarrier_try_wait_parity_shared_cta_b64(u32 &done, u32 barrier, u32 parity);
void mapa_shared_cluster_u32(u32 &to, u32 address, u32 rank);
void barrier_cluster_wait();
inline void barrier_cluster_arrive() {}
// Memory is sequentially consistent here, so a missing fence goes unseen.
inline void fence_mbarrier_init_release_cluster() {}
inline void fence_proxy_async_shared_cta() {}
inline void wgmma_fence_sync_aligned() {}

void cp_async_bulk_tensor_2d_shared_cluster_global_mbarrier_complete_tx_bytes(u32 to, u64 map, Registers at,
                                                                              u32 barrier);
void cp_async_bulk_tensor_2d_shared_cluster_global_mbarrier_complete_tx_bytes_multicast_cluster(
    u32 to, u64 map, Registers at, u32 barrier, u32 blocks);
void cp_async_bulk_tensor_2d_global_shared_cta_bulk_group(u64 map, Registers at, u32 from);
void cp_async_bulk_commit_group();
void cp_async_bulk_wait_group_read(u32 pending);

void wgmma(Type type, u32 columns, Registers d, u64 a, u64 b, int scale_d, int scale_a = 1, int scale_b = 1,
           bool transposed_a = false, bool transposed_b = false);
void wgmma_commit_group_sync_aligned();
void wgmma_wait_group_sync_aligned(u32 pending);
#define WGMMA_MODEL(n, shape, type)                                                                          \
    template <class... Scalars> void wgmma_mma_async_sync_aligned_m64n##n##shape(Registers d, Scalars... s) { \
        wgmma(type, n, d, s...);                                                                             \
    }
#define WGMMA_MODELS(n)                                                                                      \
    WGMMA_MODEL(n, k16_f32_bf16_bf16, BF16) WGMMA_MODEL(n, k16_f32_f16_f16, F16) WGMMA_MODEL(n, k32_s32_s8_s8, S8)
WGMMA_MODELS(64) WGMMA_MODELS(128) WGMMA_MODELS(256)
}  // namespace ptx

// A kernel with a copy of its arguments.
struct Launch {
    u32 cluster_blocks = 1;
    virtual void run_thread() const = 0;
    virtual ~Launch() = default;
};
#pragma GCC visibility pop

template <class Call> struct LaunchOf : Launch {
    Call call;
    LaunchOf(Call call, u32 blocks) : call(call) { cluster_blocks = blocks; }
    void run_thread() const override { call(); }
};

template <class... Parameters> Launch *bind_arguments(void (*kernel)(Parameters...), void **table, u32 cluster) {
    auto keep = [kernel](Parameters... arguments) { return [=] { kernel(arguments...); }; };
    struct Unpacked {  // braces evaluate their items in order
        decltype(keep(*(Parameters *)nullptr...)) call;
        Unpacked(decltype(keep) keep, Parameters &...arguments) : call(keep(arguments...)) {}
    };
    return new LaunchOf(Unpacked{keep, *(Parameters *)*table++...}.call, cluster);
}

template <class T> constexpr T min(T a, T b) { return a < b ? a : b; }
template <class T> constexpr T max(T a, T b) { return a > b ? a : b; }
template <class T, class U> void atomicAdd(T *to, U value) { *to += value; }
inline void atomicMin(u64 *to, u64 value) { *to = min(*to, value); }
inline u32 __float_as_uint(float value) { return __builtin_bit_cast(u32, value); }
inline float __uint_as_float(u32 bits) { return __builtin_bit_cast(float, bits); }
inline int __clz(u32 value) { return value ? __builtin_clz(value) : 32; }
inline u32 __funnelshift_lc(u32 low, u32 high, u32 by) { return ((u64)high << 32 | low) << min(by, 32u) >> 32; }
inline u32 __shfl_down_sync(u32 mask, u32 value, u32 by) {
    u32 lane = threadIdx.x % 32;
    return __shfl_sync(mask, value, lane + by < 32 ? lane + by : lane);
}
inline void __trap() { fault("a trap"); }
#define fmaf __builtin_fmaf
#define fabs __builtin_fabs
