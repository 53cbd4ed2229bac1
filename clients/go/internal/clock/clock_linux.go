package clock

import (
	"time"

	"golang.org/x/sys/unix"
)

func sinceBoot() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_BOOTTIME, &now); err != nil {
		panic("leaselock: cannot read CLOCK_BOOTTIME: " + err.Error())
	}
	return time.Duration(now.Nano())
}
