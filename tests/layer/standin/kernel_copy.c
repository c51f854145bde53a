/* Counts the long copies that the layer asks the kernel for, and after REFUSE_AFTER calls of any length refuses
 * them, as a filter would that is installed while the job runs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

static long calls, copies[2];

static ssize_t copy(int writes, void *caller, pid_t pid, const struct iovec *local, unsigned long locals,
                    const struct iovec *remote, unsigned long remotes) {
    Dl_info from;
    if (dladdr(caller, &from) && strstr(from.dli_fname, "libplenum_mpi")) {
        if (getenv("REFUSE_AFTER") && calls++ >= atol(getenv("REFUSE_AFTER"))) return errno = EPERM, -1;
        copies[writes] += local->iov_len > 8;
    }
    return syscall(writes ? SYS_process_vm_writev : SYS_process_vm_readv, pid, local, locals, remote, remotes, 0ul);
}

ssize_t process_vm_readv(pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote,
                         unsigned long remotes, unsigned long flags) {
    return (void)flags, copy(0, __builtin_return_address(0), pid, local, locals, remote, remotes);
}

ssize_t process_vm_writev(pid_t pid, const struct iovec *local, unsigned long locals, const struct iovec *remote,
                          unsigned long remotes, unsigned long flags) {
    return (void)flags, copy(1, __builtin_return_address(0), pid, local, locals, remote, remotes);
}

__attribute__((destructor)) static void report(void) { fprintf(stderr, "kernel copies: %ld %ld\n", copies[0], copies[1]); }
