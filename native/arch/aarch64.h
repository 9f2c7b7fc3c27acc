#ifndef MB_AARCH64_H
#define MB_AARCH64_H

/* Earlier instructions finish before the clock is read, and later ones start after. */
MB_INLINE uint64_t mb_ticks(void) {
    uint64_t ticks;
    __asm__ volatile("isb; mrs %0, cntvct_el0; isb" : "=r"(ticks) : : "memory");
    return ticks;
}

/* Waits for earlier loads, stores and flushes. It does not wait for prefetches. */
MB_INLINE void mb_fence(void) { __asm__ volatile("dsb sy" ::: "memory"); }

MB_INLINE void mb_spin_hint(void) { __asm__ volatile("yield" ::: "memory"); }

/* One cycle. Register to register, since recent cores fold immediates at rename. */
MB_INLINE uint64_t mb_dependent_add(uint64_t value) {
    __asm__ volatile("add %0, %0, %0" : "+r"(value));
    return value;
}

/* Additions, since the latency of a multiplication differs between Arm cores. Hardly any of them has a
 * second hardware thread, so there is no lap of no-ops. */
#define MB_CYCLES_PER_LAP 48
MB_INLINE uint64_t mb_chain_lap(uint64_t value) {
    __asm__ volatile(".rept 48\n add %0, %0, %0\n .endr" : "+r"(value));
    return value;
}

/* Arm has no non-temporal store this narrow. */
MB_INLINE void mb_stream_32(void *to, uint32_t value) { *(volatile uint32_t *)to = value; }

MB_INLINE void mb_stream_64(void *to, uint64_t value) {
    __asm__ volatile("stnp %w1, %w2, [%0]" : : "r"(to), "r"(value), "r"(value >> 32) : "memory");
}

#define MB_LINE_INSTRUCTION(name, text) \
    MB_INLINE void mb_##name(const void *line) { __asm__ volatile(text : : "r"(line) : "memory"); }

MB_LINE_INSTRUCTION(line_dc_civac, "dc civac, %0")
MB_LINE_INSTRUCTION(line_dc_cvac, "dc cvac, %0")
MB_LINE_INSTRUCTION(hint_t0, "prfm pldl1keep, [%0]")
MB_LINE_INSTRUCTION(hint_t1, "prfm pldl2keep, [%0]")
MB_LINE_INSTRUCTION(hint_t2, "prfm pldl3keep, [%0]")
MB_LINE_INSTRUCTION(hint_nta, "prfm pldl1strm, [%0]")
MB_LINE_INSTRUCTION(hint_write, "prfm pstl1keep, [%0]")

#endif
