/* What every microkernel does: fill or load a tile of sums, multiply-add through one K-block while it
 * prefetches, and store the tile.
 *
 * A back end defines TILE_ROWS, TILE_COLUMNS, ROW_GRAIN (a tile's rows are rounded up to this), LEAST_BUSY_ROWS
 * (a lower tile leaves the multipliers waiting), STEP_WORDS (the depth between turns of the prefetch queue),
 * READS_A_IN_PLACE, and the functions tiles_begin, tiles_end, multiply_tile and multiply_in_registers.
 * tiles_begin is given M, and returns the row grain for that product. */
#ifndef MB_GEMM_TILE_H
#define MB_GEMM_TILE_H

#include "back_end.h"
#include "lanes.h"

#define TILE_ROW_BYTES (TILE_COLUMNS * WORD_BYTES)
/* Staged A is [chunk][part][row][word], so that the microkernel's offsets are constants. */
#define STAGED_PART_BYTES (TILE_ROWS * CHUNK_BYTES)
#define STAGED_CHUNK_BYTES (PARTS * STAGED_PART_BYTES)

#if defined(MB_ISA_AMX)
#include "amx_tile.h"
#else
#include "vector_tile.h"
#endif

#endif
