/* The kernels of one back end and one element type. */
#include "staging.h"

#define TYPED_KERNEL_(name, type) MB_ISA_KERNEL(name##_##type)
#define TYPED_KERNEL(name, type) TYPED_KERNEL_(name, type)

TYPED_KERNEL(gemm, GEMM_TYPE) {
    const gemm_product *product = args->p[0];
    const int64_t row_grain = tiles_begin(product->m);
    const back_end this = {
        ELEMENT_BYTES, PARTS, TILE_ROWS, TILE_COLUMNS, row_grain, LEAST_BUSY_ROWS, STEP_WORDS, READS_A_IN_PLACE,
        multiply_tile, stage_a, stage_b, store_checked,
    };
    mb_multiply_blocks(&this, args);
    tiles_end();
    return 0;
}

#if defined(GEMM_BF16) && !defined(GEMM_BF16_WIDE)
/* p: 4 KiB of operands, 4 KiB for the sums. n: the least number of products. Returns the number made. */
TYPED_KERNEL(gemm_peak, GEMM_TYPE) {
    tiles_begin(TILE_ROWS);
    const int64_t per_turn = multiply_in_registers(args->p[0], args->p[1], 1);
    const int64_t products = multiply_in_registers(args->p[0], args->p[1], divide_up(args->n[0], per_turn));
    tiles_end();
    return products;
}
#endif
