//! The command's first moments: this program again, which stops itself until the guard is in place, then becomes the
//! command. So there is no instant at which the command runs unguarded.

use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, WaitOptions, getpid, getppid, kill_process, waitpid};

use super::group::Group;
use super::nesting;
use crate::failure::{Kind, Result};
use crate::output::{escape, tell};
use crate::{hidden_url, inherited};

/// The `argv[0]` that asks for this role.
pub const NAME: &str = "lock-gate";

/// Returns once the gate has stopped; CONT opens it.
///
/// It leads the new group, because a program such as `timeout` starts its own group unless it already leads one.
pub fn spawn(own_path: &Path, command: &[OsString], env: Vec<(&str, OsString)>) -> Result<Group> {
    let mut gate = Command::new(own_path);
    gate.arg0(NAME).arg(std::process::id().to_string()).args(command).process_group(0);
    gate.envs(env).env_remove(hidden_url::VARIABLE);
    let pid = Pid::from_child(&inherited::pass_on(&mut gate).spawn()?);
    match rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::UNTRACED))? {
        Some((_, status)) if status.stopped() => Ok(Group(pid)),
        _ => Err(Kind::System.because("the command was ended before it could start")),
    }
}

pub fn main() -> Result<u8> {
    let mut args = std::env::args_os().skip(1);
    let (Some(parent), Some(program)) = (args.next(), args.next()) else {
        return Err(Kind::Usage.because("this name is for internal use"));
    };
    let has_parent = || parent == *Pid::as_raw(getppid()).to_string();
    // For when the guard is killed together with the wrapper.
    #[cfg(target_os = "linux")]
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    if has_parent() {
        kill_process(getpid(), Signal::STOP)?;
    }
    if !has_parent() {
        return Ok(Kind::Lost as u8);
    }
    let error = inherited::pass_on(Command::new(&program).args(args).envs([nesting::group_variable()])).exec();
    tell(&format!("cannot run {}: {error}", escape(program.as_bytes())));
    // As in a shell.
    Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 })
}
