/* Preloaded into a server: its wall clock, as the file named by CLOCK_FILE has it at each look. */
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

struct setting { int64_t runs, offset, stall; };
/* The test writes the setting that is not in use, and then switches to it. */
static const volatile struct { int64_t in_use; struct setting settings[2]; } *shared;

static int64_t micros(void) {
    if (!shared) {
        int file = open(getenv("CLOCK_FILE"), O_RDONLY);
        shared = mmap(NULL, sizeof *shared, PROT_READ, MAP_SHARED, file, 0);
        if (shared == MAP_FAILED) abort();
        close(file);
    }
    struct setting setting = shared->settings[shared->in_use];
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_REALTIME, &now);
    if (setting.stall) usleep(setting.stall);
    return setting.offset + setting.runs * (now.tv_sec * 1000000 + now.tv_nsec / 1000);
}

int clock_gettime(clockid_t clock, struct timespec *time) {
    if (clock != CLOCK_REALTIME) return syscall(SYS_clock_gettime, clock, time);
    int64_t now = micros();
    *time = (struct timespec){now / 1000000, now % 1000000 * 1000};
    return 0;
}

int gettimeofday(struct timeval *time, void *zone) {
    int64_t now = micros();
    *time = (struct timeval){now / 1000000, now % 1000000};
    return zone ? syscall(SYS_gettimeofday, NULL, zone) : 0;
}

time_t time(time_t *result) {
    time_t now = micros() / 1000000;
    return result ? (*result = now) : now;
}
