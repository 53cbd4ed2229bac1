//! `LOCK.EXEC`. The command runs while the engine is free, since it may well touch a lock's key.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use lock_engine::Engine;
use lock_engine::parse::{Args, Exec, quoted};

use super::handlers::{release_fast, words};
use super::slots;
use crate::host::{Argv, CallReply, Context, Name, Str};
use crate::keyspace::Keyspace;
use crate::{replies, state};

/// The server's own commands that have been run so far, in lower case. No module can take such a name over.
static BUILT_IN: Mutex<BTreeSet<Vec<u8>>> = Mutex::new(BTreeSet::new());

pub fn exec(ctx: &Context, argv: Argv<'_>) {
    let words = words(argv);
    let mut keyspace = Keyspace::new(ctx, Some((argv[1], words[0])));
    let exec = match Exec::parse(Args::new(&words, keyspace.db, 0)) {
        Ok(exec) => exec,
        Err(error) => return replies::send_error(ctx, &error),
    };
    let command = &argv[1 + exec.command_start..];
    if let Err(error) = slots::check(ctx, || [vec![argv[1]], ctx.keys_of(command)].concat()) {
        return ctx.reply_error(error);
    }
    if let Err(error) = state::execute(ctx, &mut keyspace, &exec.guard(), true) {
        return replies::send_error(ctx, &error);
    }
    let reply = match run(ctx, command, keyspace.flags.is_atomic()) {
        Ok(reply) => reply,
        Err(error) => return ctx.reply_error(&error),
    };
    let waits = state::ask(Engine::confirms_writes) && keyspace.flags.may_block() && reply.error().is_none();
    if !waits {
        reply.forward();
    }
    if let Some(release) = exec.release()
        && reply.error().is_none()
        && !release_fast(&mut keyspace, words[0], words[1])
    {
        // It fails only if the command has replaced the lock with another type, and then the hold is over anyway.
        drop(state::execute(ctx, &mut keyspace, &release, false));
    }
    if waits && let Err(error) = state::confirm_write(ctx, reply.bytes()) {
        replies::send_error(ctx, &error);
    }
}

fn run<'a>(ctx: &'a Context, command: Argv<'_>, cannot_block: bool) -> Result<CallReply<'a>, String> {
    let reply = if cannot_block || !may_be_a_modules(ctx, command[0]) {
        ctx.call_for_client(command)
    } else {
        ctx.in_script(|| ctx.call_for_client(command)).map_err(|script| {
            let cause = script.error().unwrap_or_default().escape_ascii();
            format!("ERR LOCK.EXEC needs EVAL to run another module's command, and it failed: {cause}")
        })?
    };
    let reply = reply.ok_or_else(|| format!("ERR unknown command {}", quoted(command[0].bytes())))?;
    // Redis 7.0 gives this refusal the wrong code.
    match reply.error().and_then(|error| error.strip_prefix(b"ERR acl verification failed, ")) {
        Some(cause) => Err(format!("NOPERM {}", cause.escape_ascii())),
        None => Ok(reply),
    }
}

fn may_be_a_modules(ctx: &Context, name: Str<'_>) -> bool {
    let built_in = || BUILT_IN.lock().unwrap_or_else(PoisonError::into_inner);
    let lower = name.bytes().to_ascii_lowercase();
    if built_in().contains(&lower) {
        return false;
    }
    let reply = ctx.call(c"COMMAND", &[Name::copy(b"INFO").as_str(), name]);
    let has = |line: &[u8]| reply.bytes().split(|&byte| byte == b'\n').any(|other| other == line);
    if reply.error().is_some() || has(b"+module\r") {
        return true;
    }
    // An unknown command is not remembered: a module may yet bring it.
    if reply.bytes() != b"*1\r\n$-1\r\n" {
        built_in().insert(lower);
    }
    false
}
