#include "membench.h"

MB_EXPORT const char *mb_source_digest(void) { return MB_SOURCE_DIGEST; }

MB_EXPORT const char *mb_compiler(void) { return MB_COMPILER; }
