/* The tile instructions. GCC 12's intrinsics do not declare the memory that they read, so it deletes the
 * stores that fill a configuration or a staged tile. Tile numbers must be literals. */
#ifndef MB_GEMM_AMX_INSTRUCTIONS_H
#define MB_GEMM_AMX_INSTRUCTIONS_H

#define AMX_ACCESS(text, base, stride) __asm__ volatile(text : : "r"(base), "r"((int64_t)(stride)) : "memory")

#define AMX_CONFIGURE(config) __asm__ volatile("ldtilecfg %0" : : "m"(config) : "memory")
#define AMX_RELEASE() __asm__ volatile("tilerelease" ::: "memory")
#define AMX_LOAD(tile, base, stride) AMX_ACCESS("tileloadd (%0,%1,1), %%tmm" #tile, base, stride)
#define AMX_LOAD_ONCE(tile, base, stride) AMX_ACCESS("tileloaddt1 (%0,%1,1), %%tmm" #tile, base, stride)
#define AMX_STORE(tile, base, stride) AMX_ACCESS("tilestored %%tmm" #tile ", (%0,%1,1)", base, stride)
#define AMX_DOT_BF16(c, a, b) __asm__ volatile("tdpbf16ps %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)
#define AMX_DOT_INT8(c, a, b) __asm__ volatile("tdpbssd %%tmm" #b ", %%tmm" #a ", %%tmm" #c : :)

#endif
