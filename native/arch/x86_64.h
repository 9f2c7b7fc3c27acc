#ifndef MB_X86_64_H
#define MB_X86_64_H

/* Earlier instructions finish before the clock is read, and later ones start after. */
MB_INLINE uint64_t mb_ticks(void) {
    uint32_t low, high;
    __asm__ volatile("lfence; rdtsc; lfence" : "=a"(low), "=d"(high) : : "memory");
    return (uint64_t)high << 32 | low;
}

/* Waits for earlier loads, stores and flushes. It does not wait for prefetches. */
MB_INLINE void mb_fence(void) { __asm__ volatile("mfence" ::: "memory"); }

MB_INLINE void mb_spin_hint(void) { __asm__ volatile("pause" ::: "memory"); }

/* One cycle. Register to register, since recent cores fold immediates at rename. */
MB_INLINE uint64_t mb_dependent_add(uint64_t value) {
    __asm__ volatile("add %0, %0" : "+r"(value) : : "cc");
    return value;
}

/* A multiplication takes three cycles, so a sibling that wins the odd issue slot hardly slows the chain. */
#define MB_CYCLES_PER_LAP 48
MB_INLINE uint64_t mb_chain_lap(uint64_t value) {
    __asm__ volatile(".rept 16\n imul %k0, %k0\n .endr" : "+r"(value) : : "cc");
    return value;
}

/* With the loop's branch. Four bytes each, since shorter ones overflow the cache of decoded instructions. */
#define MB_NO_OPS_PER_LAP 120
MB_INLINE void mb_no_op_lap(void) { __asm__ volatile(".rept 119\n .byte 0x0f, 0x1f, 0x40, 0\n .endr"); }

MB_INLINE void mb_stream_32(void *to, uint32_t value) {
    __asm__ volatile("movnti %1, (%0)" : : "r"(to), "r"(value) : "memory");
}

MB_INLINE void mb_stream_64(void *to, uint64_t value) {
    __asm__ volatile("movnti %1, (%0)" : : "r"(to), "r"(value) : "memory");
}

#define MB_LINE_INSTRUCTION(name, text) \
    MB_INLINE void mb_##name(const void *line) { __asm__ volatile(text " (%0)" : : "r"(line) : "memory"); }

MB_LINE_INSTRUCTION(line_clflush, "clflush")
MB_LINE_INSTRUCTION(line_clflushopt, "clflushopt")
MB_LINE_INSTRUCTION(line_clwb, "clwb")
MB_LINE_INSTRUCTION(hint_t0, "prefetcht0")
MB_LINE_INSTRUCTION(hint_t1, "prefetcht1")
MB_LINE_INSTRUCTION(hint_t2, "prefetcht2")
MB_LINE_INSTRUCTION(hint_nta, "prefetchnta")
MB_LINE_INSTRUCTION(hint_write, "prefetchw")

#endif
