/* Preloaded into a server: while its folder has a file named "stall", it loses 20 ms after each look at the wall clock. */
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int status = syscall(SYS_clock_gettime, clock, time);
    if (clock == CLOCK_REALTIME && access("stall", F_OK) == 0) usleep(20000);
    return status;
}

int gettimeofday(struct timeval *time, void *zone) {
    int status = syscall(SYS_gettimeofday, time, zone);
    if (access("stall", F_OK) == 0) usleep(20000);
    return status;
}
