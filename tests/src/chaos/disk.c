/* Preloaded into a server: a disk that can forget what was never flushed.
 *
 * Before a file in the data directory is changed, what the change replaces is added to ../unflushed/INODE.undo, and
 * a flush empties that log. ../unflushed/INODE is a hard link to the file, so renames don't matter and no other file
 * gets its number. disk.rs plays the logs backwards. While that directory is missing, every write is durable. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* The time in which a power loss finds a flush begun and not finished. */
#define FLUSH_MICROSECONDS 1000

/* Followed by `length` old bytes. */
struct undo { int64_t size, offset, length; };

/* Processes write and flush one file at once. Each holds the lock on its log until it closes the log, so a flush
 * can't come between the note of a write and the write, which would make that write durable for nothing. */
static int lock_log(ino_t inode, int flags) {
    char name[64];
    snprintf(name, sizeof name, "../unflushed/%lu.undo", (unsigned long) inode);
    int log = open(name, O_WRONLY | O_APPEND | O_CLOEXEC | flags, 0666);
    while (log >= 0 && flock(log, LOCK_EX) != 0) {}
    return log;
}

/* Notes what lies in a range of a file. Returns its locked log, or -1 if it is not on this disk. */
static int remember(int fd, off_t offset, size_t length) {
    static char old[1 << 16];
    char self[32], pin[64], path[4096] = "";
    struct stat file;
    if (fstat(fd, &file) != 0 || !S_ISREG(file.st_mode)) return -1;
    snprintf(self, sizeof self, "/proc/self/fd/%d", fd);
    if (readlink(self, path, sizeof path - 1) < 0 || !strstr(path, "/data/")) return -1;
    /* With fsync off it would come back empty, and the server then refuses to start. */
    if (strstr(path, "/postmaster.pid")) return -1;
    snprintf(pin, sizeof pin, "../unflushed/%lu", (unsigned long) file.st_ino);
    if (linkat(AT_FDCWD, self, AT_FDCWD, pin, AT_SYMLINK_FOLLOW) != 0 && errno != EEXIST) return -1;

    int log = lock_log(file.st_ino, O_CREAT), source = open(pin, O_RDONLY | O_CLOEXEC);
    fstat(fd, &file);
    if (offset < 0) offset = fcntl(fd, F_GETFL) & O_APPEND ? file.st_size : lseek(fd, 0, SEEK_CUR);
    struct undo undo = {file.st_size, offset, 0};
    do {
        undo.offset += undo.length;
        undo.length = pread(source, old, length < sizeof old ? length : sizeof old, undo.offset);
        length -= undo.length;
        writev(log, (struct iovec[]) {{&undo, sizeof undo}, {old, undo.length}}, 2);
    } while (undo.length > 0 && length > 0);
    close(source);
    return log;
}

#define CHANGE(offset, length, ...)                  \
    int before = errno;                              \
    int log = remember(fd, offset, length);          \
    errno = before;                                  \
    long result = syscall(__VA_ARGS__);              \
    if (log >= 0) close(log);                        \
    return result

ssize_t write(int fd, const void *data, size_t length) { CHANGE(-1, length, SYS_write, fd, data, length); }

ssize_t pwrite(int fd, const void *data, size_t length, off_t offset) {
    CHANGE(offset, length, SYS_pwrite64, fd, data, length, offset);
}

ssize_t pwritev(int fd, const struct iovec *pieces, int count, off_t offset) {
    size_t length = 0;
    for (int index = 0; index < count; index++) length += pieces[index].iov_len;
    CHANGE(offset, length, SYS_pwritev, fd, pieces, count, offset, 0L);
}

int ftruncate(int fd, off_t size) { CHANGE(size, SIZE_MAX, SYS_ftruncate, fd, size); }

/* The real disk needn't flush, since the machine stays up. */
int fsync(int fd) {
    struct stat file;
    if (fstat(fd, &file) != 0) return -1;
    int log = lock_log(file.st_ino, 0);
    if (log >= 0) {
        usleep(FLUSH_MICROSECONDS);
        syscall(SYS_ftruncate, log, 0L);
        close(log);
    }
    return 0;
}

int fdatasync(int fd) { return fsync(fd); }
