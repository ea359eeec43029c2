/* Preloaded, it makes a process run on the pretend node numbered $NODE.

   The node has a host name of its own, and its flock excludes only processes of the same node, as on GPFS,
   BeeGFS or NFS with local_lock. Each node locks its own byte of the file. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

static int node(void) { return getenv("NODE") ? atoi(getenv("NODE")) : 0; }

int uname(struct utsname *names) {
    int status = syscall(SYS_uname, names);
    snprintf(names->nodename, sizeof names->nodename, "node%d", node());
    return status;
}

int flock(int descriptor, int operation) {
    struct flock byte = {.l_whence = SEEK_SET, .l_start = node(), .l_len = 1};
    byte.l_type = operation & LOCK_EX ? F_WRLCK : operation & LOCK_SH ? F_RDLCK : F_UNLCK;
    int status = fcntl(descriptor, operation & LOCK_NB ? F_OFD_SETLK : F_OFD_SETLKW, &byte);
    if (status && errno == EACCES) errno = EWOULDBLOCK;
    return status;
}
