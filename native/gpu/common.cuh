// The GPU kernels include no CUDA header, so NVRTC alone compiles them.
#pragma once

using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define KERNEL extern "C" __global__ void
#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

INLINE constexpr int smaller(int a, int b) { return a < b ? a : b; }
INLINE constexpr int parts(int whole, int part) { return (whole + part - 1) / part; }

INLINE u64 grid_thread() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
INLINE u64 grid_threads() { return (u64)gridDim.x * blockDim.x; }
INLINE u32 shared_address(const void *pointer) { return (u32)__cvta_generic_to_shared(pointer); }

INLINE u64 now_ns() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time)::"memory");
    return time;
}
