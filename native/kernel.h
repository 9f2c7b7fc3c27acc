/* Naming of the built-in kernels: Step("name") runs mb_name_<isa>, or else mb_name. */
#ifndef MB_KERNEL_H
#define MB_KERNEL_H

#include "arch/arch.h"
#include "membench.h"

#define MB_PASTE_(name, isa) mb_##name##_##isa
#define MB_PASTE(name, isa) MB_PASTE_(name, isa)

#define MB_PORTABLE_KERNEL(name) MB_KERNEL(mb_##name)
#define MB_ISA_KERNEL(name) MB_KERNEL(MB_PASTE(name, MB_ISA))

#endif
