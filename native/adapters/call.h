/* What the code that membench generates for --call and --setup needs, in C and in C++. */
#pragma GCC system_header
#include <membench.h>

/* A result must be computed even where it is not compared. */
#define MB_KEEP(address) __asm__ volatile("" : : "r"(address) : "memory")
/* Tells membench, through a symbol's value, how exact a floating-point result of so many bytes is. */
#define MB_MARK_FLOAT(call, bytes) \
    __asm__(".globl mb_call_%c0_fraction_bits\n.set mb_call_%c0_fraction_bits, %c1" \
            : : "i"(call), "i"((bytes) > 4 ? 52 : (bytes) > 2 ? 23 : (bytes) ? 10 : 0))

static inline uint64_t mb_bits(double value) {
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Addresses differ between processes, so a pointer is compared by its place in a buffer. */
static inline uint64_t mb_offset(const mb_args *args, uintptr_t address) {
    for (int slot = 0; slot < MB_BUFFERS; slot++) {
        uint64_t offset = address - (uintptr_t)args->p[slot];
        if (offset <= (uint64_t)args->n[slot]) return offset;
    }
    return address ? (uint64_t)-2 : (uint64_t)-1;
}

#ifdef __cplusplus
#include <type_traits>

/* (expression, mb_void()) is the expression, or mb_void if that has no value. */
struct mb_void {};
template <class T> T &&operator,(T &&value, mb_void) { return static_cast<T &&>(value); }

template <int call, class T, int kind = std::is_integral<T>::value || std::is_enum<T>::value ? 1
                                        : std::is_floating_point<T>::value                  ? 2
                                        : std::is_pointer<T>::value                         ? 3
                                                                                            : 0>
struct mb_word {
    static uint64_t of(const mb_args *, const T &) { return 0; }
};
template <int call, class T> struct mb_word<call, T, 1> {
    static uint64_t of(const mb_args *, T value) { return (uint64_t)value; }
};
template <int call, class T> struct mb_word<call, T, 2> {
    static uint64_t of(const mb_args *, T value) {
        MB_MARK_FLOAT(call, sizeof(T));
        return mb_bits(value);
    }
};
template <int call, class T> struct mb_word<call, T, 3> {
    static uint64_t of(const mb_args *args, T value) { return mb_offset(args, (uintptr_t)value); }
};
template <int call, class T> static inline uint64_t mb_result(const mb_args *args, const T &value) {
    MB_KEEP(__builtin_addressof(value));
    return mb_word<call, typename std::remove_cv<T>::type>::of(args, value);
}

/* A lambda that lives in the set-up's frame, and is called from outside it. */
struct mb_closure {
    void *lambda;
    uint64_t (*call)(void *lambda, const mb_args *args);
    template <class F> void bind(F &f) {
        lambda = &f;
        call = [](void *own, const mb_args *args) { return (*static_cast<F *>(own))(args); };
    }
};
#else
/* C would guess an undeclared function's types, and call it wrongly. */
#pragma GCC diagnostic error "-Wimplicit-function-declaration"

/* The value if its class of type is from `low` to `high`, else 0. 1 to 4 are integers, 5 pointers, 8 reals. */
#define MB_IS(value, low, high) (__builtin_classify_type(value) >= low && __builtin_classify_type(value) <= high)
#define MB_IF(value, low, high) __builtin_choose_expr(MB_IS(value, low, high), value, 0)
#define MB_RETURN(call, value)                                                     \
    MB_KEEP(&value);                                                               \
    MB_MARK_FLOAT(call, MB_IS(value, 8, 8) ? sizeof(value) : 0);                   \
    if (MB_IS(value, 8, 8)) return mb_bits(MB_IF(value, 8, 8));                    \
    if (MB_IS(value, 5, 5)) return mb_offset(args, (uintptr_t)MB_IF(value, 5, 5)); \
    return (uint64_t)MB_IF(value, 1, 4)
#endif

#ifdef MB_HAS_SETUP
/* The set-up runs on a stack of its own and pauses at its end, so its variables live on for the calls. */
#include <stdlib.h>
#include <ucontext.h>

#undef mb_setup /* the source's own MB_SETUP was renamed, and is called from here */
MB_EXPORT __attribute__((weak)) uint64_t mb_own_setup(const mb_args *args);

#define MB_SETUP_STACK_BYTES (256 << 20) /* only the pages that are used take memory */

static ucontext_t mb_caller, mb_paused;
static mb_args mb_setup_args;
static void mb_set_up(void);
static void mb_pause(void) { swapcontext(&mb_paused, &mb_caller); }

MB_EXPORT uint64_t mb_setup(const mb_args *args) {
    static void *stack;
    if (stack) swapcontext(&mb_caller, &mb_paused); /* the last set-up ends, and its destructors run */
    if (!stack && !(stack = malloc(MB_SETUP_STACK_BYTES))) abort();
    if (mb_own_setup) mb_own_setup(args);
    mb_setup_args = *args;
    getcontext(&mb_paused);
    mb_paused.uc_stack.ss_sp = stack;
    mb_paused.uc_stack.ss_size = MB_SETUP_STACK_BYTES;
    mb_paused.uc_link = &mb_caller;
    makecontext(&mb_paused, mb_set_up, 0);
    swapcontext(&mb_caller, &mb_paused);
    return 0;
}
#endif
