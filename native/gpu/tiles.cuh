// What the tile GEMMs share: operands, the order of blocks, and a warp's accumulators.
//
// Defined by tiling.py: DTYPE, A_LAYOUT, B_LAYOUT, PACK_BYTES, C_ROW_MAJOR, BLOCK_M, BLOCK_N,
// BLOCK_K, SUB_M, SUB_N, and CHECKED where the blocks do not divide the shape.
//
// A "row" of B is one of its N columns, so that A and B share their code. Lane 4g + t of a warp holds,
// of every 8 rows, row g; and of every 32 bytes of K, words t and t + 4.
#pragma once
#include "common.cuh"

#define BF16 0
#define FP16 1
#define INT8 2

// Which way a matrix's lines run. A packed matrix has PACK_BYTES of K from each row in turn.
enum Layout { ALONG_K, ACROSS_K, PACKED };

#if DTYPE == INT8
using Sum = int;
constexpr int ELEMENT_BYTES = 1;
#define SUM "+r"
#define MMA "m16n8k32.row.col.s32.s8.s8.s32"
#else
using Sum = float;
constexpr int ELEMENT_BYTES = 2;
#define SUM "+f"
#if DTYPE == BF16
#define MMA "m16n8k16.row.col.f32.bf16.bf16.f32"
#else
#define MMA "m16n8k16.row.col.f32.f16.f16.f32"
#endif
#endif

constexpr int K_BYTES = BLOCK_K * ELEMENT_BYTES;
constexpr int WARPS_ACROSS = BLOCK_N / SUB_N;
constexpr int WARP_THREADS = 32 * (BLOCK_M / SUB_M) * WARPS_ACROSS;

// Lines start 16-byte aligned; pitches are in bytes.
struct Problem {
    const char *a, *b;
    char *c;
    int a_pitch, b_pitch, c_pitch;
    int m, n, k;
    int initial, distance, into_l1, prefetch_c;
};

template <class T, int Count> struct alignas(sizeof(T) * Count) Vector {
    T items[Count];
};

INLINE int lane_g() { return threadIdx.x % 32 / 4; }
INLINE int lane_t() { return threadIdx.x % 4; }
INLINE int warp_row() { return threadIdx.x / 32 / WARPS_ACROSS * SUB_M; }
INLINE int warp_column() { return threadIdx.x / 32 % WARPS_ACROSS * SUB_N; }

INLINE void prefetch_line(const char *address, bool into_l1) {
    if (into_l1)
        asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
    else
        asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// One block's rows of A or B. Its panel for a K-block is LINES lines of LINE_BYTES.
template <Layout Kind, int Rows> struct Panel {
    static constexpr bool ACROSS = Kind == ACROSS_K;
    static constexpr int LINES = ACROSS ? BLOCK_K : Rows;
    static constexpr int LINE_BYTES = ACROSS ? Rows * ELEMENT_BYTES : K_BYTES;

    const char *start;
    int pitch, rows_left, k;

    INLINE Panel(const char *matrix, int pitch, int rows, int k, int first_row)
        : start(matrix + (i64)first_row * (ACROSS           ? ELEMENT_BYTES
                                           : Kind == PACKED ? PACK_BYTES
                                                            : pitch)),
          pitch(pitch), rows_left(rows - first_row), k(k) {}

    INLINE const char *at(int k_block, u32 line, u32 byte) const {
        if (Kind == PACKED)
            return start + (i64)(k_block * (K_BYTES / PACK_BYTES) + (int)(byte / PACK_BYTES)) * pitch +
                   byte % PACK_BYTES + line * PACK_BYTES;
        if (ACROSS) return start + (i64)(k_block * BLOCK_K) * pitch + byte + (i64)(int)line * pitch;
        return start + k_block * K_BYTES + byte + (i64)(int)line * pitch;
    }

    // How many of the 16 bytes from there lie inside the matrix.
    INLINE int inside(int k_block, int line, int byte) const {
        if (!CHECKED) return 16;
        int k_left = k - k_block * BLOCK_K;
        int lines = ACROSS ? k_left : rows_left, bytes = (ACROSS ? rows_left : k_left) * ELEMENT_BYTES;
        return line < lines ? max(0, min(16, bytes - byte)) : 0;
    }
};

struct Origin {
    int row, column;
};

// Blocks that run together cover a near-square patch of C, so they share their panels in L2.
INLINE Origin block_origin(const Problem &p, int index, int height) {
    int down = parts(p.m, height), across = parts(p.n, BLOCK_N), band = 2048 / height;
    int first = index / (band * across) * band, within = index % (band * across);
    band = min(band, down - first);
    return {(first + within % band) * height, within / band * BLOCK_N};
}

INLINE void prefetch_result(const Problem &p, Origin origin, int thread, int threads) {
    constexpr int LINES = C_ROW_MAJOR ? BLOCK_M : BLOCK_N, PIECES = (C_ROW_MAJOR ? BLOCK_N : BLOCK_M) / 32;
    ROLLED for (int i = thread; i < LINES * PIECES; i += threads) {
        int line = (C_ROW_MAJOR ? origin.row : origin.column) + i / PIECES;
        int item = (C_ROW_MAJOR ? origin.column : origin.row) + i % PIECES * 32;
        if (line < (C_ROW_MAJOR ? p.m : p.n) && item < (C_ROW_MAJOR ? p.n : p.m))
            prefetch_line(p.c + (i64)line * p.c_pitch + 4 * item, false);
    }
}

// A warp's Rows x Columns of C, as 16 x 8 tiles.
template <int Rows, int Columns> struct Sums {
    Sum tiles[Rows / 16][Columns / 8][4];

    INLINE void fill(int initial) {
        UNROLLED for (auto &strip : tiles)
            UNROLLED for (auto &tile : strip)
                UNROLLED for (auto &sum : tile) sum = initial;
    }

    // Adds the products of 32 bytes of K.
    INLINE void multiply_add(const u32 (&a)[Rows / 8][2], const u32 (&b)[Columns / 8][2]) {
        UNROLLED for (int i = 0; i < Rows / 16; i++)
            UNROLLED for (int step = 0; step < Columns / 8; step++) {
                // Back and forth, so that neighbours share an operand.
                int j = i % 2 ? Columns / 8 - 1 - step : step;
                Sum(&d)[4] = tiles[i][j];
                asm volatile("mma.sync.aligned." MMA " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                             : SUM(d[0]), SUM(d[1]), SUM(d[2]), SUM(d[3])
                             : "r"(a[2 * i][0]), "r"(a[2 * i + 1][0]), "r"(a[2 * i][1]), "r"(a[2 * i + 1][1]),
                               "r"(b[j][0]), "r"(b[j][1]));
            }
    }

    // A loader that transposes gives a lane `Run` neighbouring rows: its fragment i of lane g is then
    // row i / Run * 8 * Run + g * Run + i % Run. The lane's neighbouring sums are stored as one vector.
    template <int RunA, int RunB> INLINE void store(const Problem &p, int first_row, int first_column) const {
        constexpr int WIDTH = smaller(4, C_ROW_MAJOR ? 2 * RunB : RunA);
        constexpr int DOWN = C_ROW_MAJOR ? 1 : WIDTH, ACROSS = C_ROW_MAJOR ? WIDTH : 1;
        first_row += lane_g() * RunA, first_column += lane_t() * 2 * RunB;
        int rows = p.m - first_row, columns = p.n - first_column;
        char *corner = p.c + (i64)(C_ROW_MAJOR ? first_row : first_column) * p.c_pitch +
                       4 * (C_ROW_MAJOR ? first_column : first_row);
        UNROLLED for (int i = 0; i < Rows / 8; i += DOWN)
            UNROLLED for (int j = 0; j < Columns / 4; j += ACROSS) {
                int row = i / RunA * 8 * RunA + i % RunA, column = j / (2 * RunB) * 8 * RunB + j % (2 * RunB);
                Vector<Sum, WIDTH> values;
                UNROLLED for (int w = 0; w < WIDTH; w++) {
                    int r = C_ROW_MAJOR ? i : i + w, c = C_ROW_MAJOR ? j + w : j;
                    values.items[w] =
                        tiles[r / 2][c / (2 * RunB) * RunB + c % RunB][r % 2 * 2 + c / RunB % 2];
                }
                Sum *to = (Sum *)(corner + (i64)(C_ROW_MAJOR ? row : column) * p.c_pitch) +
                          (C_ROW_MAJOR ? column : row);
                if (!CHECKED || (row + DOWN <= rows && column + ACROSS <= columns)) {
                    *(Vector<Sum, WIDTH> *)to = values;
                } else {
                    UNROLLED for (int w = 0; w < WIDTH - 1; w++)
                        if (C_ROW_MAJOR ? row < rows && column + w < columns
                                        : row + w < rows && column < columns)
                            to[w] = values.items[w];
                }
            }
    }
};
