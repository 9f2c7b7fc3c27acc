/* Software models of the AMX and AVX512-BF16 instructions, after the pseudocode in Intel's manual.
 * Included first, they stand in for the real ones in the kernels' own source. */
#include <assert.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

static int64_t multiplies_so_far;

static inline float without_denormals(float value) { return fpclassify(value) == FP_SUBNORMAL ? 0 : value; }

static inline float from_bf16(uint16_t bits) {
    union {
        uint32_t bits;
        float value;
    } wide = {(uint32_t)bits << 16};
    return without_denormals(wide.value);
}

#if defined(MB_ISA_AMX)
#define MB_GEMM_AMX_INSTRUCTIONS_H

static struct {
    int rows, row_bytes;
    union {
        uint16_t bf16[32];
        int8_t int8[64];
        float fp32[16];
        int32_t int32[16];
    } row[16];
} tmm[8];

static void model_configure(const uint8_t config[64]) {
    assert(config[0] == 1);
    for (int i = 1; i < 64; i++)
        if (i < 16 || (i >= 32 && i < 48) || i >= 56) assert(config[i] == 0);
    memset(tmm, 0, sizeof tmm);
    for (int t = 0; t < 8; t++) {
        tmm[t].row_bytes = config[16 + 2 * t] | config[17 + 2 * t] << 8, tmm[t].rows = config[48 + t];
        assert(tmm[t].row_bytes <= 64 && tmm[t].rows <= 16);
    }
}

static void model_move(int t, char *base, int64_t stride, int load) {
    assert(tmm[t].rows);
    for (int r = 0; r < tmm[t].rows; r++)
        if (load) memcpy(&tmm[t].row[r], base + r * stride, tmm[t].row_bytes);
        else memcpy(base + r * stride, &tmm[t].row[r], tmm[t].row_bytes);
}

static void model_dot(int c, int a, int b, int bf16) {
    assert(c != a && c != b && a != b && tmm[c].rows && tmm[c].rows == tmm[a].rows);
    assert(tmm[a].row_bytes == 4 * tmm[b].rows && tmm[c].row_bytes == tmm[b].row_bytes);
    multiplies_so_far++;
    for (int m = 0; m < tmm[c].rows; m++)
        for (int n = 0; n < tmm[c].row_bytes / 4; n++) {
            float even_and_odd[2] = {0, 0};
            for (int k = 0; k < tmm[b].rows; k++)
                for (int i = 0; i < (bf16 ? 2 : 4); i++)
                    if (bf16)
                        even_and_odd[i] += from_bf16(tmm[a].row[m].bf16[2 * k + i]) *
                                           from_bf16(tmm[b].row[k].bf16[2 * n + i]);
                    else
                        tmm[c].row[m].int32[n] +=
                            tmm[a].row[m].int8[4 * k + i] * tmm[b].row[k].int8[4 * n + i];
            if (bf16)
                tmm[c].row[m].fp32[n] =
                    without_denormals(tmm[c].row[m].fp32[n] + (even_and_odd[0] + even_and_odd[1]));
        }
}

#define AMX_CONFIGURE(config) model_configure((const uint8_t *)&(config))
#define AMX_RELEASE() memset(tmm, 0, sizeof tmm)
#define AMX_LOAD(tile, base, stride) model_move(tile, (char *)(base), stride, 1)
#define AMX_LOAD_ONCE AMX_LOAD
#define AMX_STORE(tile, base, stride) model_move(tile, base, stride, 0)
#define AMX_DOT_BF16(c, a, b) model_dot(c, a, b, 1)
#define AMX_DOT_INT8(c, a, b) model_dot(c, a, b, 0)

#elif defined(MB_ISA_AVX512_BF16)

typedef float model_floats __attribute__((vector_size(64)));
typedef uint32_t model_integers __attribute__((vector_size(64)));
typedef int16_t model_halves __attribute__((vector_size(64)));

static __attribute__((noinline, unused)) model_floats model_vdpbf16ps(model_floats total, model_halves a,
                                                                      model_halves b) {
    for (int i = 31; i >= 0; i--)
        total[i / 2] = without_denormals(total[i / 2] + from_bf16(a[i]) * from_bf16(b[i]));
    return total;
}

static __attribute__((noinline, unused)) model_integers model_vpdpwssd(model_integers total, model_halves a,
                                                                       model_halves b) {
    for (int i = 0; i < 32; i++) total[i / 2] += a[i] * b[i];
    return total;
}

#define X86_ACCUMULATE(instruction, total, a, b) \
    total = model_##instruction(total, (model_halves)(a), (model_halves)(b))
#endif
