/* Users' kernels may crash: a last message from the process that they end. */
#include "crashes.h"

#include <dlfcn.h>
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "membench.h"

void mb_handle_faults(void (*handler)(int, siginfo_t *, void *)) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
    struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESETHAND};
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigaction(faults[i], &action, NULL);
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

MB_EXPORT void mb_report_crashes(void) { mb_handle_faults(report_fault); }
