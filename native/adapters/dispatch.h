/* The loops of the dispatch experiment. An adapter includes this file and defines its four functions. */
#ifndef MB_DISPATCH_H
#define MB_DISPATCH_H

#include <membench.h>
#include <string.h>

typedef struct {
    int32_t m, n, k;
} shape;

/* The kernel for C += A B on packed column-major doubles, generated if need be; NULL on failure. */
static inline void *obtain(shape size);
static void multiply(void *kernel, double *a, double *b, double *c);
static void discard(void *kernel);
/* Makes the library forget every kernel. */
static void forget(void);

static uint64_t nothing(int32_t m, int32_t n, int32_t k) {
    (void)m, (void)n, (void)k;
    return 1;
}

/* In each kernel, p[0] is the shapes and n[0] their number. */
MB_KERNEL(empty_calls) {
    const shape *shapes = args->p[0];
    uint64_t (*function)(int32_t, int32_t, int32_t) = nothing, calls = 0;
    __asm__ volatile("" : "+r"(function)); /* hides which function it is */
    for (int64_t i = 0, count = args->n[0]; i < count; i++)
        calls += function(shapes[i].m, shapes[i].n, shapes[i].k);
    return calls;
}

MB_KERNEL(look_up) {
    const shape *shapes = args->p[0];
    uint64_t sum = 0;
    for (int64_t i = 0, count = args->n[0]; i < count; i++) sum += (uintptr_t)obtain(shapes[i]);
    return sum;
}

/* p[1] receives the kernels. */
MB_KERNEL(generate) {
    const shape *shapes = args->p[0];
    void **kernels = args->p[1];
    for (int64_t i = 0; i < args->n[0] && !*args->cancel; i++)
        if (!(kernels[i] = obtain(shapes[i]))) break;
    return 0;
}

/* A library's first kernel also pays for loading and starting it, which is not what is measured. */
MB_EXPORT void start_afresh(void) {
    void *first = obtain((shape){4, 4, 4});
    if (first) discard(first);
    forget();
}

MB_EXPORT void discard_all(void **kernels, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (kernels[i]) discard(kernels[i]);
    memset(kernels, 0, (size_t)count * sizeof *kernels);
    forget();
}

static void pack_corner(double *packed, const double *square, int64_t side, int64_t rows, int64_t columns) {
    for (int64_t j = 0; j < columns; j++)
        memcpy(packed + j * rows, square + j * side, (size_t)rows * sizeof *packed);
}

/* Runs kernels of one k on the top left corners of the column-major squares A, B and C, and compares with
 * the same corner of the fourth square. `scratch` holds four more. Returns the first wrong one, or -1. */
MB_EXPORT int first_wrong(const shape *shapes, void *const *kernels, int64_t count, const double *squares,
                          int64_t side, double *scratch) {
    const int64_t area = side * side;
    const double untouched = 0.5, *expected = squares + 3 * area;
    double *a = scratch, *b = a + area, *c = b + area;
    for (int i = 0; i < count; i++) {
        const int64_t m = shapes[i].m, n = shapes[i].n, k = shapes[i].k;
        pack_corner(a, squares, side, m, k);
        pack_corner(b, squares + area, side, k, n);
        pack_corner(c, squares + 2 * area, side, m, n);
        for (int64_t j = 0; j < m; j++) c[m * n + j] = untouched;
        multiply(kernels[i], a, b, c);
        int wrong = 0;
        for (int64_t j = 0; j < n; j++)
            for (int64_t row = 0; row < m; row++) wrong |= c[j * m + row] != expected[j * side + row];
        for (int64_t j = 0; j < m; j++) wrong |= c[m * n + j] != untouched;
        if (wrong) return i;
    }
    return -1;
}

#endif
