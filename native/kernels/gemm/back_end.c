/* The kernels of one back end and one element type. */
#include "staging.h"

#define TYPED_KERNEL_(name, type) MB_ISA_KERNEL(name##_##type)
#define TYPED_KERNEL(name, type) TYPED_KERNEL_(name, type)

TYPED_KERNEL(gemm, GEMM_TYPE) {
    static const back_end this = {
        ELEMENT_BYTES, PARTS, TILE_ROWS, TILE_COLUMNS, ROW_GRAIN, LEAST_BUSY_ROWS, STEP_WORDS, READS_A_IN_PLACE,
        multiply_tile, stage_a, stage_b, store_checked,
    };
    tiles_begin();
    mb_multiply_blocks(&this, args);
    tiles_end();
    return 0;
}

#if defined(GEMM_BF16)
/* p: 4 KiB of operands, 4 KiB for the sums. n: the least number of products. Returns the number made. */
TYPED_KERNEL(gemm_peak, GEMM_TYPE) {
    tiles_begin();
    const int64_t per_turn = multiply_in_registers(args->p[0], args->p[1], 1);
    const int64_t products = multiply_in_registers(args->p[0], args->p[1], divide_up(args->n[0], per_turn));
    tiles_end();
    return products;
}
#endif
