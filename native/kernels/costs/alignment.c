/* One access, as wide as the instruction set's registers, again and again at one address.
 *
 * p[0] is where it loads and p[1] where it stores. n[0] is the turns, of ACCESSES each. Turn t stores t in
 * every word. The result is the sum of the words of one load from each turn. */
#include "kernel.h"

#if defined(MB_ISA_SCALAR)
typedef uint64_t words;
#else
#include "arch/vector.h"
typedef vec_words words;
#endif
typedef words unaligned __attribute__((aligned(1)));

enum { ACCESSES = 16 };

MB_INLINE uint64_t repeat(int loads, int stores, const mb_args *args) {
    const volatile unaligned *from = args->p[0];
    volatile unaligned *to = args->p[1];
    words sum = {0}, turn = {0}, loaded = {0};
    for (int64_t left = args->n[0]; left > 0; left--) {
        turn += 1;
#pragma GCC unroll 16
        for (int access = 0; access < ACCESSES; access++) {
            if (stores) *to = turn;
            if (loads) loaded = *from;
        }
        sum += loaded;
    }
    uint64_t each[sizeof sum / sizeof(uint64_t)], total = 0;
    __builtin_memcpy(each, &sum, sizeof sum);
    for (unsigned i = 0; i < sizeof each / sizeof total; i++) total += each[i];
    return total;
}

MB_ISA_KERNEL(alignment_load) { return repeat(1, 0, args); }
MB_ISA_KERNEL(alignment_store) { return repeat(0, 1, args); }
MB_ISA_KERNEL(alignment_alias) { return repeat(1, 1, args); }
