//! Tells a run which runs it is inside, so that the server can find a deadlock.
//!
//! An outer run releases only once its command's process group is gone. So `HOLDING` is true of a process in that group,
//! but not of a daemon that has left it and still has the environment.

use std::env;
use std::ffi::OsString;

use rustix::process::getpgrp;

/// The owners, outermost first.
const OWNERS: &str = "LOCK_HOLDING";
/// The process group of which that is true.
const GROUP: &str = "LOCK_GROUP";

pub fn outer_owners() -> Vec<String> {
    let (name, own_group) = group_variable();
    let owners = env::var(OWNERS).ok().filter(|_| env::var(name) == Ok(own_group)).unwrap_or_default();
    owners.split(',').filter(|owner| !owner.is_empty()).map(String::from).collect()
}

pub fn owners_variable(owner: &str) -> (&'static str, OsString) {
    (OWNERS, [outer_owners(), vec![owner.into()]].concat().join(",").into())
}

/// For this process's group.
pub fn group_variable() -> (&'static str, String) {
    (GROUP, getpgrp().as_raw_nonzero().to_string())
}
