/* Preloaded into a server: while the file "full" is in its data directory, no table or index can grow.
 * That file gains a byte for each write that is refused. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static int is_refused(int fd, off_t offset) {
    char link[32], path[4096] = "";
    struct stat file;
    if (access("full", F_OK) != 0 || fstat(fd, &file) != 0 || offset < file.st_size) return 0;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, "/data/base/")) return 0;
    int tally = open("full", O_WRONLY | O_APPEND);
    int is_counted = write(tally, ".", 1) == 1;
    close(tally);
    return is_counted;
}

#define GUARD(name, Data, Count)                                                        \
    ssize_t name(int fd, Data data, Count count, off_t offset) {                        \
        if (is_refused(fd, offset)) return errno = ENOSPC, -1;                          \
        return ((typeof(&name)) dlsym(RTLD_NEXT, #name))(fd, data, count, offset);      \
    }

struct iovec;
GUARD(pwrite, const void *, size_t)
GUARD(pwritev, const struct iovec *, int)
