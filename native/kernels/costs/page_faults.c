/* Giving pages to a buffer and taking them away. `touch`, in basic.c, is the plain way to give them.
 *
 * p[0] is the buffer and n[0] its bytes, in whole pages of n[1] bytes. Each kernel returns 0 or an errno. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "kernel.h"

/* Linux has these since 5.14 and 5.7; the C library's headers may be older. */
enum { POPULATE_WRITE = 23, REMAP_DONTUNMAP = 4 };

MB_PORTABLE_KERNEL(pages_populate) { return madvise(args->p[0], args->n[0], POPULATE_WRITE) ? errno : 0; }

MB_PORTABLE_KERNEL(pages_discard) { return madvise(args->p[0], args->n[0], MADV_DONTNEED) ? errno : 0; }

static _Thread_local char *moved;

/* The buffer itself must stay mapped, so its pages move to a mapping of their own for `pages_unmap`.
 * That is aligned as the buffer is, so that huge pages move whole. */
MB_PORTABLE_KERNEL(pages_move_out) {
    const size_t bytes = args->n[0], page = args->n[1];
    const int flags = MREMAP_MAYMOVE | MREMAP_FIXED | REMAP_DONTUNMAP;
    moved = NULL;
    char *room = mmap(NULL, bytes + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return errno;
    const size_t lead = -(uintptr_t)room % page;
    if (mremap(args->p[0], bytes, bytes, flags, room + lead) == MAP_FAILED) {
        const int error = errno;
        munmap(room, bytes + page);
        return error;
    }
    if (lead) munmap(room, lead);
    munmap(room + lead + bytes, page - lead);
    moved = room + lead;
    return 0;
}

MB_PORTABLE_KERNEL(pages_unmap) { return moved && munmap(moved, args->n[0]) ? errno : 0; }

/* Returns the page faults of this thread so far. */
MB_PORTABLE_KERNEL(faults_so_far) {
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_minflt + usage.ru_majflt;
}
