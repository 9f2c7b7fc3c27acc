/* A host is a process that runs the engine for one version of a user's code. Its main thread calls the C
 * functions that membench/engine/cpu/host.py names over a socket; all else passes through shared memory. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <ucontext.h>
#include <unistd.h>

#include "membench.h"

enum { SIGNAL_STACK_BYTES = 256 << 10, UNLIMITED_STACK_BYTES = 1 << 30, STACK_GUARD_BYTES = 1 << 20 };

typedef struct {
    int64_t arguments[6];
    char function[64];
} request;

typedef struct {
    uint64_t signal, address, is_stack_overflow;
} mb_fault;

typedef int64_t any_function(int64_t, int64_t, int64_t, int64_t, int64_t, int64_t);
typedef void *finder(const char *name);

static volatile mb_fault *fault;
static finder *find_interpreted;
static void *built_in; /* this library, and so the C library too */
static _Thread_local uintptr_t stack_top;

static void note_fault(int signal, siginfo_t *info, void *context) {
    const mcontext_t *registers = &((const ucontext_t *)context)->uc_mcontext;
#if defined(__x86_64__)
    const uintptr_t stack_pointer = (uintptr_t)registers->gregs[REG_RSP];
#else
    const uintptr_t stack_pointer = registers->sp;
#endif
    const uintptr_t address = (uintptr_t)info->si_addr;
    fault->address = address;
    /* A frame may be written before the stack pointer is moved. */
    fault->is_stack_overflow = address < stack_top && address + 4096 >= stack_pointer;
    fault->signal = (uint64_t)signal;
    _exit(1);
}

/* Gives the calling thread a second stack, on which an overflow of its first can be reported. */
MB_KERNEL(mb_watch_stack) {
    /* Shared, so that it is not taken for the user's memory. */
    void *memory = mmap(NULL, SIGNAL_STACK_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    stack_top = (uintptr_t)__builtin_frame_address(0);
    return (uint64_t)sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = SIGNAL_STACK_BYTES}, NULL);
}

/* From now on a crash is described in `report`, and ends the process. */
MB_EXPORT void mb_watch_faults(mb_fault *report) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
    const struct sigaction action = {.sa_sigaction = note_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    fault = report;
    mb_watch_stack(NULL);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigaction(faults[i], &action, NULL);
}

/* Loads a user's library. As in a program, its own names come before the C library's. */
MB_EXPORT void *mb_load(const char *path) {
    if (find_interpreted) return &find_interpreted;
    int mode = RTLD_NOW;
#ifdef RTLD_DEEPBIND
    const char *preloaded = getenv("LD_PRELOAD"); /* an allocator or sanitizer, which must come first */
    if (!preloaded || !*preloaded) mode |= RTLD_DEEPBIND;
#endif
    return dlopen(path, mode);
}

/* A function of that library or of one that it needs, or NULL. */
MB_EXPORT void *mb_find(void *library, const char *name) {
    return find_interpreted ? find_interpreted(name) : dlsym(library, name);
}

MB_EXPORT void *mb_find_built_in(const char *name) { return dlsym(built_in, name); }

/* Threads get the stack that a program's main thread would have. */
static void size_stacks(void) {
    struct rlimit stack, address_space;
    getrlimit(RLIMIT_STACK, &stack);
    getrlimit(RLIMIT_AS, &address_space);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    /* glibc takes the thread-local variables out of a thread's stack, and says how much that is. */
    size_t (*least)(pthread_attr_t *) = (size_t (*)(pthread_attr_t *))dlsym(RTLD_DEFAULT, "__pthread_get_minstack");
    const size_t taken = least ? least(&attributes) : 0;
    if (stack.rlim_cur != RLIM_INFINITY) pthread_attr_setstacksize(&attributes, stack.rlim_cur + taken);
    else if (address_space.rlim_cur == RLIM_INFINITY) pthread_attr_setstacksize(&attributes, UNLIMITED_STACK_BYTES);
    pthread_attr_setguardsize(&attributes, STACK_GUARD_BYTES);
    pthread_setattr_default_np(&attributes);
}

/* The host leads a process group, which holds whatever the user's code has forked. */
static void end_group(int signal) {
    (void)signal;
    kill(0, SIGKILL);
}

/* Returns the descriptor that came with the request, or -1. */
static int receive(int socket, request *wanted) {
    _Alignas(struct cmsghdr) char room[CMSG_SPACE(sizeof(int))];
    struct iovec body = {wanted, sizeof *wanted};
    struct msghdr message = {.msg_iov = &body, .msg_iovlen = 1, .msg_control = room, .msg_controllen = sizeof room};
    ssize_t received;
    while ((received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) < 0 && errno == EINTR) continue;
    if (received <= 0) end_group(0); /* membench is gone */
    int descriptor = -1;
    if (CMSG_FIRSTHDR(&message)) memcpy(&descriptor, CMSG_DATA(CMSG_FIRSTHDR(&message)), sizeof descriptor);
    return descriptor;
}

/* Answers requests for ever. An interpreter passes `find`, which stands in for the user's library. */
MB_EXPORT void mb_serve(int socket, finder *find) {
    find_interpreted = find;
    fcntl(socket, F_SETFD, FD_CLOEXEC);
    setvbuf(stdout, NULL, _IOLBF, 0);
    signal(SIGHUP, end_group); /* sent if membench dies while the host is paused */
    signal(SIGTTOU, SIG_IGN);  /* its output must not stop it */
    size_stacks();
    Dl_info self;
    dladdr((void *)mb_serve, &self);
    built_in = dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    for (;;) {
        request wanted;
        int64_t result = receive(socket, &wanted);
        const int64_t *given = wanted.arguments;
        if (wanted.function[0]) {
            /* dlsym would clear the message that dlerror is to give. */
            any_function *function = strcmp(wanted.function, "dlerror") == 0
                                         ? (any_function *)(void (*)(void))dlerror
                                         : (any_function *)dlsym(built_in, wanted.function);
            result = function ? function(given[0], given[1], given[2], given[3], given[4], given[5]) : 0;
        }
        const int64_t reply[] = {result, errno};
        send(socket, reply, sizeof reply, MSG_NOSIGNAL);
    }
}
