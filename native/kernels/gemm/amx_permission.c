#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "membench.h"

enum { REQUEST_STATE_PERMISSION = 0x1023, TILE_DATA_STATE = 18 };

/* Linux kills a process that uses tiles without having asked. Returns 0 or an errno. */
MB_EXPORT int mb_request_amx(void) {
    return syscall(SYS_arch_prctl, REQUEST_STATE_PERMISSION, TILE_DATA_STATE) == 0 ? 0 : errno;
}
