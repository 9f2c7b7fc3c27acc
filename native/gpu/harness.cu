// What surrounds a timed launch.
#include "common.cuh"

KERNEL nothing() {}

// Keeps the stream busy while the host queues a sample, so that no event times the host.
KERNEL hold(u64 duration_ns) {
    for (u64 end = now_ns() + duration_ns; now_ns() < end;) {
    }
}

// Reading leaves L2 full of clean lines; writing would leave write-backs for the timed kernel to pay.
KERNEL evict(const uint4 *zeros, u64 count, u32 *never) {
    for (u64 i = grid_thread(); i < count; i += grid_threads()) {
        uint4 value = zeros[i];
        if (value.x | value.y | value.z | value.w) *never = 1;
    }
}

// Counts the elements of C, fp32 or int32, that are further than `allowed` from the row-major reference.
KERNEL count_wrong_sums(const u32 *c, u64 row_step, u64 column_step, int integers, const double *reference,
                        u64 rows, u64 columns, double initial, double allowed, u64 *wrong) {
    for (u64 i = grid_thread(); i < rows * columns; i += grid_threads()) {
        u32 bits = c[i / columns * row_step + i % columns * column_step];
        double found = integers ? (double)(int)bits : (double)__uint_as_float(bits);
        if (!(fabs(found - (reference[i] + initial)) <= allowed)) atomicAdd(wrong, 1);
    }
}

// Counts the words that are no longer poison between the lines of a matrix and after its last.
KERNEL count_stray_words(const u32 *words, u64 count, u64 lines, u64 width, u64 pitch, u32 poison,
                         u64 *stray) {
    for (u64 i = grid_thread(); i < count; i += grid_threads())
        if ((i / pitch >= lines || i % pitch >= width) && words[i] != poison) atomicAdd(stray, 1);
}
