/* Users' kernels may crash: one guarded call in a child process, and a last message from the real run. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <ucontext.h>
#include <unistd.h>

#include "membench.h"

typedef struct {
    uint64_t returned; /* 1 once the kernel has */
    uint64_t fault_address;
} mb_call_report;

static mb_call_report *call_report;

static void handle_faults(void (*handler)(int, siginfo_t *, void *)) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigaction(faults[i], &action, NULL);
}

static void note_fault(int signal, siginfo_t *info, void *context) {
    (void)context;
    call_report->fault_address = (uintptr_t)info->si_addr;
    raise(signal);
}

/* A kernel ignores the further arguments. A function such as f(x, y, n), given by mistake, faults on them
 * every time, where whatever the registers happened to hold might let it return and be timed. */
typedef uint64_t baited_kernel(const mb_args *, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);

/* Returns the child's process id, or -1. `report` and the kernel's buffers are shared mappings. */
MB_EXPORT int mb_start_guarded_call(baited_kernel *kernel, const mb_args *args, uint64_t bait,
                                    mb_call_report *report) {
    fflush(NULL);
    pid_t child = fork();
    if (child) return child;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_DUMPABLE, 0); /* no core file of the whole interpreter */
    call_report = report;
    handle_faults(note_fault);
    kernel(args, bait, bait, bait, bait, bait);
    report->returned = 1;
    _exit(0);
}

static void say(const char *text) {
    if (write(STDERR_FILENO, text, strlen(text)) < 0) _exit(1);
}

static void report_fault(int signal, siginfo_t *info, void *context) {
    (void)info;
    const mcontext_t *registers = &((const ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
    const void *instruction = (const void *)registers->gregs[REG_RIP];
#else
    const void *instruction = (const void *)registers->pc;
#endif
    Dl_info place = {0};
    dladdr(instruction, &place);
    say("membench: a kernel crashed (");
    say(strsignal(signal));
    say(") in ");
    say(place.dli_sname ? place.dli_sname : place.dli_fname ? place.dli_fname : "code outside any library");
    say(", so nothing was saved: check its bounds, and that it can be called again and again\n");
    _exit(1);
}

MB_EXPORT void mb_report_crashes(void) { handle_faults(report_fault); }
