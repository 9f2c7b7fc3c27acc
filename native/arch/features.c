#include "cpu_features.h"

#include <string.h>

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };
/* The register state that the OS must save, as bits of XCR0. */
enum { NO_STATE = 0, YMM = 0x6, ZMM = 0xe6, TILES = 0x60000 };

typedef struct {
    const char *name;
    uint32_t leaf, subleaf, reg, bit, state;
} feature;

static const feature features[] = {
    {"clflush", 1, 0, EDX, 19, NO_STATE},
    {"sse", 1, 0, EDX, 25, NO_STATE},
    {"sse2", 1, 0, EDX, 26, NO_STATE},
    {"ssse3", 1, 0, ECX, 9, NO_STATE},
    {"fma", 1, 0, ECX, 12, YMM},
    {"sse4_1", 1, 0, ECX, 19, NO_STATE},
    {"sse4_2", 1, 0, ECX, 20, NO_STATE},
    {"avx", 1, 0, ECX, 28, YMM},
    {"f16c", 1, 0, ECX, 29, YMM},
    {"hypervisor", 1, 0, ECX, 31, NO_STATE},
    {"avx2", 7, 0, EBX, 5, YMM},
    {"erms", 7, 0, EBX, 9, NO_STATE},
    {"avx512f", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM},
    {"clflushopt", 7, 0, EBX, 23, NO_STATE},
    {"clwb", 7, 0, EBX, 24, NO_STATE},
    {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM},
    {"avx512_vbmi2", 7, 0, ECX, 6, ZMM},
    {"avx512_vnni", 7, 0, ECX, 11, ZMM},
    {"fsrm", 7, 0, EDX, 4, NO_STATE},
    {"avx512_vp2intersect", 7, 0, EDX, 8, ZMM},
    {"amx_bf16", 7, 0, EDX, 22, TILES},
    {"avx512_fp16", 7, 0, EDX, 23, ZMM},
    {"amx_tile", 7, 0, EDX, 24, TILES},
    {"amx_int8", 7, 0, EDX, 25, TILES},
    {"avx_vnni", 7, 1, EAX, 4, YMM},
    {"avx512_bf16", 7, 1, EAX, 5, ZMM},
    {"amx_fp16", 7, 1, EAX, 21, TILES},
    {"sse4a", 0x80000001, 0, ECX, 6, NO_STATE},
    {"3dnowprefetch", 0x80000001, 0, ECX, 8, NO_STATE},
    {"nonstop_tsc", 0x80000007, 0, EDX, 8, NO_STATE},
    /* AMD's prefetcher control register, which Linux gives no name. */
    {"prefetch_ctl_msr", 0x80000021, 0, EAX, 13, NO_STATE},
};

static uint32_t cpuid_register(uint32_t leaf, uint32_t subleaf, uint32_t reg) {
    uint32_t out[4];
    return __get_cpuid_count(leaf, subleaf, &out[EAX], &out[EBX], &out[ECX], &out[EDX]) ? out[reg] : 0;
}

static uint32_t saved_state(void) {
    uint32_t low, high;
    const int has_xgetbv = cpuid_register(1, 0, ECX) >> 27 & 1;
    if (!has_xgetbv) return 0;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

static int present(const feature *wanted) {
    if (wanted->subleaf && wanted->subleaf > cpuid_register(wanted->leaf, 0, EAX)) return 0;
    if (!(cpuid_register(wanted->leaf, wanted->subleaf, wanted->reg) >> wanted->bit & 1)) return 0;
    return (saved_state() & wanted->state) == wanted->state;
}

#else
#include <sys/auxv.h>

typedef struct {
    const char *name;
    unsigned long word, bit;
} feature;

/* Bit numbers, since the headers of older C libraries lack the newer names. */
static const feature features[] = {
    {"fp", AT_HWCAP, 0},       {"asimd", AT_HWCAP, 1},    {"atomics", AT_HWCAP, 8},
    {"fphp", AT_HWCAP, 9},     {"asimdhp", AT_HWCAP, 10}, {"dcpop", AT_HWCAP, 16},
    {"asimddp", AT_HWCAP, 20}, {"sve", AT_HWCAP, 22},     {"asimdfhm", AT_HWCAP, 23},
    {"sve2", AT_HWCAP2, 1},    {"i8mm", AT_HWCAP2, 13},   {"bf16", AT_HWCAP2, 14},
};

static int present(const feature *wanted) { return getauxval(wanted->word) >> wanted->bit & 1; }
#endif

enum { FEATURE_COUNT = sizeof features / sizeof features[0] };

int mb_has_feature(const char *name) {
    for (int i = 0; i < FEATURE_COUNT; i++)
        if (strcmp(features[i].name, name) == 0) return present(&features[i]);
    return 0;
}

const char *mb_feature_name(int index) { return index >= 0 && index < FEATURE_COUNT ? features[index].name : NULL; }
