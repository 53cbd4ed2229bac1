//! The command's process group.

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};

/// Named by its leader, the command.
#[derive(Clone, Copy)]
pub struct Group(pub Pid);

impl Group {
    /// A failure means that the group is gone or beyond our rights, and `is_gone` tells which.
    pub fn signal(self, signal: Signal) {
        let _ = kill_process_group(self.0, signal);
    }

    /// A stopped process cannot act on TERM.
    pub fn terminate(self) {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
    }

    pub fn is_gone(self) -> bool {
        test_kill_process_group(self.0) == Err(Errno::SRCH)
    }
}
