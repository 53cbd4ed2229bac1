/* Preloaded into a driver. To it, the machine has slept for as many seconds as the file named by SLEEP_FILE says:
 * the wall clock and the clock since boot are ahead by that much, and the monotonic clock is not. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    static int (*real)(clockid_t, struct timespec *);
    static const volatile int64_t *slept;
    if (!slept) {
        int file = open(getenv("SLEEP_FILE"), O_RDONLY);
        real = dlsym(RTLD_NEXT, "clock_gettime");
        slept = mmap(NULL, sizeof *slept, PROT_READ, MAP_SHARED, file, 0);
        close(file);
    }
    int status = real(clock, time);
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_BOOTTIME) time->tv_sec += *slept;
    return status;
}

int gettimeofday(struct timeval *time, void *zone) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    *time = (struct timeval){now.tv_sec, now.tv_nsec / 1000};
    return 0;
}
