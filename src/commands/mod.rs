//! The handlers. Each parses, calls the engine and replies; `table` says which command has which.

mod replay;
mod table;

use lock_engine::parse::{self, Args, Exec, Parser, quoted};
use lock_engine::{Error, Request};
use smallvec::SmallVec;

use crate::host::{Argv, Context};
use crate::keyspace::Keyspace;
use crate::{replies, settings, state};
use replay::{apply, is_replayed, replay};

pub fn register(ctx: &Context) -> Result<(), &'static str> {
    ctx.add_commands(&table::COMMANDS, c"lock")
}

/// The arguments after the command's name.
type Words<'a> = SmallVec<[&'a [u8]; 12]>;

#[inline(always)]
fn prepare<'a, 'w>(ctx: &'a Context, argv: Argv<'a>, words: &'w mut Words<'a>) -> (Keyspace<'a>, Args<'w>) {
    argv[1..].iter().for_each(|arg| words.push(arg.bytes()));
    let keyspace = Keyspace::new(ctx, argv.get(1).copied().zip(words.first().copied()));
    let args = Args::new(words, keyspace.db(), settings::current().max_ttl_ms);
    (keyspace, args)
}

fn words(argv: Argv<'_>) -> Words<'_> {
    argv[1..].iter().map(|arg| arg.bytes()).collect()
}

/// Inlined down to the engine's rule, so that each handler has only its own request's code, and no copy of the request.
#[inline(always)]
fn answer(ctx: &Context, keyspace: &Keyspace<'_>, request: &Result<Request, Error>) {
    match request {
        Ok(request) => replies::send(ctx, &state::execute(ctx, keyspace, request)),
        Err(error) => replies::send_error(ctx, error),
    }
}

#[inline(always)]
fn run(ctx: &Context, argv: Argv<'_>, parse: Parser) {
    let mut words = Words::new();
    let (keyspace, args) = prepare(ctx, argv, &mut words);
    answer(ctx, &keyspace, &parse(args));
}

/// `LOCK.RELEASE`, which may also come from the primary: see [`Keyspace::may_forward_release`].
#[inline(always)]
fn release(ctx: &Context, argv: Argv<'_>) {
    let mut words = Words::new();
    let (mut keyspace, args) = prepare(ctx, argv, &mut words);
    if is_replayed(ctx, &keyspace) {
        return replay(ctx, &keyspace, argv, |step, key, owner, news| {
            step.replay_last_release(key, &owner.into(), news)
        });
    }
    keyspace.may_forward_release = true;
    answer(ctx, &keyspace, &parse::release::<false>(args));
}

/// For commands that begin `numkeys key [key ...]`.
fn run_counted(ctx: &Context, argv: Argv<'_>, parse: Parser) {
    if ctx.wants_keys() {
        let count = Args::new(&words(argv), 0, 0).key_names().map_or(0, <[_]>::len);
        (2..2 + count).for_each(|position| ctx.declare_written_key(position));
    } else {
        run(ctx, argv, parse);
    }
}

/// `LOCK.EXEC`. The command runs while the engine is free, since it may well touch a lock's key.
fn exec(ctx: &Context, argv: Argv<'_>) {
    let command = Exec::command_start(&words(argv)).map(|start| &argv[1 + start..]);
    if ctx.wants_keys() {
        ctx.declare_written_key(1);
        return command.iter().for_each(|command| ctx.declare_keys_of(command, argv.len() - command.len()));
    }
    let mut words = Words::new();
    let (keyspace, args) = prepare(ctx, argv, &mut words);
    let guarded = Exec::parse(args).and_then(|exec| {
        state::execute(ctx, &keyspace, &exec.guard())?;
        Ok((exec, command?))
    });
    let (exec, command) = match guarded {
        Ok(guarded) => guarded,
        Err(error) => return replies::send_error(ctx, &error),
    };
    let Some(reply) = ctx.call_for_client(command) else {
        return ctx.reply_error(&format!("ERR unknown command {}", quoted(command[0].bytes())));
    };
    // Redis 7.0 gives this refusal the wrong code.
    if let Some(cause) = reply.error().and_then(|error| error.strip_prefix(b"ERR acl verification failed, ")) {
        return ctx.reply_error(&format!("NOPERM {}", cause.escape_ascii()));
    }
    reply.forward();
    if let Some(release) = exec.release().filter(|_| reply.error().is_none()) {
        // It fails only if the command has replaced the lock with another type, and then the hold is over anyway.
        drop(state::execute(ctx, &keyspace, &release));
    }
}
