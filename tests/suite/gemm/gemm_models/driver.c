/* One back end as a program, for those that this CPU cannot run: modelled, or under an emulator.
 *
 * Each request on stdin is a gemm_product, the sizes of its six buffers, then A and B. The answer is C, the
 * number of prefetches, and for each its buffer, offset, hint and the multiplies before it.
 * A request whose m is 0 runs the peak kernel on A instead, for n products, and gives their number as C's
 * last word. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "instructions.h"
#include "kernel.h"

enum { BUFFERS = 6, MOST_PREFETCHES = 1 << 16 };
static char *buffers[BUFFERS];
static int64_t sizes[BUFFERS], prefetches[MOST_PREFETCHES][4], prefetch_count;

static void record(const char *line, int hint) {
    int64_t buffer = 0;
    while (buffer < BUFFERS && !(line > buffers[buffer] - 64 && line < buffers[buffer] + sizes[buffer]))
        buffer++;
    assert(prefetch_count < MOST_PREFETCHES);
    const int64_t entry[] = {buffer, buffer < BUFFERS ? line - buffers[buffer] : 0, hint, multiplies_so_far};
    memcpy(prefetches[prefetch_count++], entry, sizeof entry);
}

#define mb_hint_t0(line) record(line, HINT_T0)
#define mb_hint_t1(line) record(line, HINT_T1)
#define mb_hint_t2(line) record(line, HINT_T2)
#define mb_hint_nta(line) record(line, HINT_NTA)
#include "kernels/gemm/back_end.c"
#include "kernels/gemm/blocks.c"

#define KERNEL_(name, type) MB_PASTE(name##_##type, MB_ISA)
#define KERNEL(name, type) KERNEL_(name, type)

/* Ends where a page that faults begins. */
static char *guarded(int64_t size) {
    const int64_t page = sysconf(_SC_PAGESIZE), mapped = round_up(size, page);
    char *memory = mmap(NULL, mapped + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert(memory != MAP_FAILED && mprotect(memory + mapped, page, PROT_NONE) == 0);
    return memset(memory + mapped - size, 0xff, size);
}

int main(void) {
    const int32_t never = 0;
    gemm_product product;
    while (fread(&product, sizeof product, 1, stdin) && fread(sizes, sizeof sizes, 1, stdin)) {
        mb_args args = {.p = {&product}, .cancel = &never};
        for (int i = 0; i < BUFFERS; i++) args.p[i + 1] = buffers[i] = guarded(sizes[i]);
        for (int i = 0; i < 2; i++) assert(fread(buffers[i], 1, sizes[i], stdin) == (size_t)sizes[i]);
        prefetch_count = multiplies_so_far = 0;
        if (product.m) KERNEL(gemm, GEMM_TYPE)(&args);
#if defined(GEMM_BF16) && !defined(GEMM_BF16_WIDE)
        else {
            const uint64_t made =
                KERNEL(gemm_peak, GEMM_TYPE)(&(mb_args){{buffers[0], buffers[2]}, {product.n}, &never});
            memcpy(buffers[2] + sizes[2] - sizeof made, &made, sizeof made);
        }
#endif
        fwrite(buffers[2], 1, sizes[2], stdout);
        fwrite(&prefetch_count, sizeof prefetch_count, 1, stdout);
        fwrite(prefetches, sizeof *prefetches, prefetch_count, stdout);
    }
}
