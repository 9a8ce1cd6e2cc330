/* Preloaded into a server: adds the seconds in the file OFFSET to its clock. libfaketime can't do this job: on
 * PostgreSQL 15 it loses effect once the postmaster starts serving. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *now) {
    char seconds[32] = "0";
    if (clock == CLOCK_REALTIME) {
        int file = open(OFFSET, O_RDONLY);
        if (file < 0 || read(file, seconds, sizeof seconds - 1) < 0) abort();
        close(file);
    }
    int outcome = syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += atol(seconds);
    return outcome;
}

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    struct timespec exact;
    clock_gettime(CLOCK_REALTIME, &exact);
    *now = (struct timeval){exact.tv_sec, exact.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *copy) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return copy ? *copy = now.tv_sec : now.tv_sec;
}
