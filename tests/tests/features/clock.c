/* Preloaded into a server: adds the seconds in the file OFFSET to its clock. libfaketime can't do this job,
 * because it turns itself off in processes that are forked from a signal handler, as PostgreSQL 15's are. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    char seconds[32] = "";
    struct timespec real;
    int file = open(OFFSET, O_RDONLY);
    if (file < 0 || read(file, seconds, sizeof seconds - 1) < 0) abort();
    close(file);
    clock_gettime(CLOCK_REALTIME, &real);
    *now = (struct timeval){real.tv_sec + atol(seconds), real.tv_nsec / 1000};
    return 0;
}

time_t time(time_t *copy) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return copy ? *copy = now.tv_sec : now.tv_sec;
}
