/* Which instructions this CPU and its OS support. */
#ifndef MB_FEATURES_H
#define MB_FEATURES_H

#include "../membench.h"

/* `name` is spelled as in /proc/cpuinfo; an unknown name gives 0. CPUID traps in a guest: keep the answer. */
MB_EXPORT int mb_has_feature(const char *name);

/* The names that mb_has_feature knows, then NULL. */
MB_EXPORT const char *mb_feature_name(int index);

#endif
