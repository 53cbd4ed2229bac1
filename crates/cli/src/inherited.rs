//! What our caller gave this process, for the command to get in turn.
//!
//! Before `main`, Rust's runtime ignores SIGPIPE and opens /dev/null in place of a closed stdin, stdout or stderr. So the
//! record is made earlier still, by the loader.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::{mem, ptr};

use nix::libc::{self, c_int};

struct Inherited {
    ignored: Vec<c_int>,
    closed: Vec<c_int>,
}

static AT_START: OnceLock<Inherited> = OnceLock::new();

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static BEFORE_MAIN: extern "C" fn() = record;

extern "C" fn record() {
    // SAFETY: zeroes are a valid `sigaction`, and with no new action the call only fills it in.
    let is_ignored = |signal: &c_int| unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(*signal, ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    };
    // SAFETY: F_GETFD only reads, and takes any number.
    let is_closed = |fd: &c_int| unsafe { libc::fcntl(*fd, libc::F_GETFD) == -1 };
    AT_START.get_or_init(|| Inherited {
        ignored: (1..32).filter(is_ignored).collect(),
        closed: (0..3).filter(is_closed).collect(),
    });
}

fn at_start() -> &'static Inherited {
    AT_START.get().expect("the loader has run `record`")
}

pub fn was_ignored(signal: c_int) -> bool {
    at_start().ignored.contains(&signal)
}

pub fn was_closed(fd: c_int) -> bool {
    at_start().closed.contains(&fd)
}

/// Makes `command` start as this process did.
pub fn pass_on(command: &mut Command) -> &mut Command {
    let Inherited { ignored, closed } = at_start();
    // SAFETY: `signal` and `close` are safe between fork and exec, and only the standard streams use those descriptors.
    unsafe {
        command.pre_exec(move || {
            for signal in ignored {
                libc::signal(*signal, libc::SIG_IGN);
            }
            for fd in closed {
                libc::close(*fd);
            }
            Ok(())
        })
    }
}
