#ifndef MB_CRASHES_H
#define MB_CRASHES_H

#include <signal.h>

/* Installs `handler`, for one use, on every signal that a faulty kernel can raise. */
void mb_handle_faults(void (*handler)(int, siginfo_t *, void *));

#endif
