/* Single-steps windows of a user's kernel, and logs each instruction with the registers that it met.
 * membench/kernel/explain/trace.py decodes the log. A timer lets the kernel run freely between windows. */
#include "kernel.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

enum { TRAP_FLAG = 0x100, PAGE = 4096, PAUSE_NS = 500000 };
enum { SUBNORMAL_FLAGS = 0x12 }; /* MXCSR's denormal operand and underflow */
enum { SIGNAL_NS = 4000 };       /* of a gap, about this much goes on the way out of the handler */

typedef struct {
    uint64_t registers[16]; /* in the order of ucontext_t */
    uint64_t ip;
    uint8_t code[16];
    uint8_t indices[64]; /* of a gather or scatter */
    int32_t thread;
    int16_t window;
    int16_t after_subnormal; /* the instruction before this one met or made a subnormal number */
} logged_step;

typedef struct {
    atomic_int_fast64_t count;
    char maps[(1 << 18) - 8]; /* /proc/self/maps */
    logged_step steps[];
} step_log;

static mb_kernel *traced;
static step_log *steps;
static int64_t capacity, window_steps, windows_in_call, call_ns;
static atomic_int_fast64_t window_end;
static atomic_int callers, in_handler, window, is_open;
static int timer, first_thread;
static unsigned zmm_halves_at, upper_zmms_at; /* in the XSAVE area */

static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

/* The vector register that a gather or scatter takes its indices from; -1 for other instructions. */
static int index_register(const uint8_t *code) {
    const int is_evex = code[0] == 0x62;
    if (!(is_evex ? (code[1] & 7) == 2 : code[0] == 0xC4 && (code[1] & 31) == 2)) return -1;
    const uint8_t opcode = code[3 + is_evex] & 0xFC, sib = code[5 + is_evex];
    if (opcode != 0x90 && opcode != 0xA0) return -1;
    return (sib >> 3 & 7) | (code[1] & 0x40 ? 0 : 8) | (is_evex && !(code[3] & 8) ? 16 : 0);
}

static void copy_vector(uint8_t *to, const char *xsave, int number) {
    if (number >= 16) {
        memcpy(to, xsave + upper_zmms_at + 64 * (number - 16), 64);
        return;
    }
    memcpy(to, xsave + 160 + 16 * number, 16);
    memcpy(to + 16, xsave + 576 + 16 * number, 16);
    if (zmm_halves_at) memcpy(to + 32, xsave + zmm_halves_at + 32 * number, 32);
}

/* The page after an instruction need not be mapped. */
static void copy_code(uint8_t *to, uintptr_t ip) {
    const size_t in_page = PAGE - ip % PAGE;
    unsigned char resident;
    const int is_whole = in_page >= 16 || syscall(SYS_mincore, ip + in_page, 1, &resident) == 0;
    memcpy(to, (const void *)ip, is_whole ? 16 : in_page);
}

static void set_timer(void) {
    const int64_t gap = call_ns / windows_in_call + SIGNAL_NS;
    const struct itimerspec next = {.it_value = {gap / 1000000000, gap % 1000000000}};
    if (steps->count < capacity) syscall(SYS_timer_settime, timer, 0, &next, NULL);
}

/* Logs the instruction that is about to run, and says whether to step over it. */
static int log_step(mcontext_t *context) {
    logged_step step = {.ip = (uint64_t)context->gregs[REG_RIP], .window = (int16_t)window};
    step.thread = (int32_t)syscall(SYS_gettid);
    copy_code(step.code, step.ip);
    /* Other system calls may block SIGTRAP, which is fatal under stepping. */
    if (!memcmp(step.code, "\x0F\x05", 2) && context->gregs[REG_RAX] != SYS_futex) {
        if (step.thread == first_thread) set_timer();
        return 0;
    }
    /* A thread that waits is stepped, or it would race ahead when its work comes, but it gets few steps. */
    if (!memcmp(step.code, "\xF3\x90", 2)) nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    memcpy(step.registers, context->gregs, sizeof step.registers);
    const int indices = index_register(step.code);
    if (indices >= 0) copy_vector(step.indices, (const char *)context->fpregs, indices);
    step.after_subnormal = context->gregs[REG_EFL] & TRAP_FLAG && context->fpregs->mxcsr & SUBNORMAL_FLAGS;
    context->fpregs->mxcsr &= ~(uint32_t)SUBNORMAL_FLAGS;
    const int64_t at = steps->count++;
    if (at < capacity) steps->steps[at] = step;
    if (at == window_end - 1) set_timer();
    return 1;
}

/* Reads the folder by system calls, since opendir allocates. */
static void signal_other_threads(void) {
    const int folder = open("/proc/self/task", O_RDONLY | O_DIRECTORY);
    const long own = syscall(SYS_gettid);
    _Alignas(struct dirent64) char entries[2048];
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;)
        for (long at = 0; at < size; at += ((struct dirent64 *)(entries + at))->d_reclen) {
            const long thread = atol(((struct dirent64 *)(entries + at))->d_name);
            if (thread && thread != own) syscall(SYS_tgkill, getpid(), thread, SIGTRAP);
        }
    close(folder);
}

/* Opens the next window, unless the last is still open, and brings every thread into it. */
static void gather_threads(void) {
    if (steps->count >= window_end) {
        window++;
        window_end = steps->count + window_steps < capacity ? steps->count + window_steps : capacity;
    }
    signal_other_threads();
}

static void on_trap(__attribute__((unused)) int number, siginfo_t *info, void *raw) {
    mcontext_t *context = &((ucontext_t *)raw)->uc_mcontext;
    greg_t *flags = &context->gregs[REG_EFL];
    const int kernels_errno = errno;
    in_handler++;
    if (is_open && info->si_code == SI_TIMER) gather_threads();
    if (info->si_code > 0 || !(*flags & TRAP_FLAG)) {
        const int steps_on = is_open && steps->count < window_end && log_step(context);
        *flags = steps_on ? *flags | TRAP_FLAG : *flags & ~TRAP_FLAG;
    }
    in_handler--;
    errno = kernels_errno;
}

static void begin(void) {
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGTRAP};
    event._sigev_un._tid = first_thread = (pid_t)syscall(SYS_gettid);
    if (syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer)) return;
    is_open = 1;
    gather_threads();
    syscall(SYS_tgkill, getpid(), first_thread, SIGTRAP);
}

static void end(void) {
    if (!atomic_exchange(&is_open, 0)) return;
    while (in_handler) syscall(SYS_sched_yield);
    syscall(SYS_timer_delete, timer);
    const int maps = open("/proc/self/maps", O_RDONLY);
    ssize_t size = 0, more;
    while ((more = read(maps, steps->maps + size, sizeof steps->maps - 1 - (size_t)size)) > 0) size += more;
    steps->maps[size] = 0;
    close(maps);
}

/* Makes trace_call stand for the kernel p[0]. With n[0] above 0, its next call is logged at p[1]: at most
 * n[0] steps, n[1] to a window, and n[2] windows in the time that the call before it took. */
MB_PORTABLE_KERNEL(trace_aim) {
    traced = (mb_kernel *)args->p[0];
    steps = args->p[1];
    steps->count = 0;
    steps->maps[0] = 0;
    window = 0;
    window_end = 0;
    capacity = args->n[0], window_steps = args->n[1], windows_in_call = args->n[2];
    unsigned unused;
    __get_cpuid_count(0xD, 6, &unused, &zmm_halves_at, &unused, &unused);
    __get_cpuid_count(0xD, 7, &unused, &upper_zmms_at, &unused, &unused);
    if (!__builtin_cpu_supports("avx512f")) zmm_halves_at = 0;
    /* The handler stays, since a signal may still be on its way when the call ends. */
    const struct sigaction action = {.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_RESTART};
    return (uint64_t)sigaction(SIGTRAP, &action, NULL);
}

MB_PORTABLE_KERNEL(trace_call) {
    const int64_t start = now_ns();
    if (callers++ == 0 && capacity) begin();
    const uint64_t result = traced(args);
    if (--callers) return result;
    if (capacity)
        end();
    else
        call_ns = now_ns() - start;
    return result;
}
#endif
