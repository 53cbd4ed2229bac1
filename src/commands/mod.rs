//! The handlers. Each parses, calls the engine and replies; `table` says which command has which.

mod replay;
mod table;

use lock_engine::parse::{self, Args, Exec, Parser, PlainAcquire, quoted};
use smallvec::SmallVec;

use crate::host::{Argv, Context};
use crate::keyspace::{Keyspace, Running};
use crate::{replies, settings, state};
use replay::{apply, is_replayed, replay};

pub fn register(ctx: &Context) -> Result<(), &'static str> {
    ctx.add_commands(&table::COMMANDS, c"lock")
}

/// The arguments after the command's name.
type Words<'a> = SmallVec<[&'a [u8]; 12]>;

fn words(argv: Argv<'_>) -> Words<'_> {
    let mut words = Words::new();
    argv[1..].iter().for_each(|arg| words.push(arg.bytes()));
    words
}

fn run(ctx: &Context, argv: Argv<'_>, parse: Parser) {
    let keyspace = Keyspace::new(ctx, argv.get(1).map(|&first| (first, first.bytes())));
    answer(ctx, &keyspace, argv, parse);
}

#[inline(never)]
fn answer(ctx: &Context, keyspace: &Keyspace<'_>, argv: Argv<'_>, parse: Parser) {
    match &parse(Args::new(&words(argv), keyspace.db(), settings::current().max_ttl_ms)) {
        Ok(request) => replies::send(ctx, &state::execute(ctx, keyspace, request)),
        Err(error) => replies::send_error(ctx, error),
    }
}

/// `LOCK.ACQUIRE`.
#[inline(always)]
fn acquire(ctx: &Context, argv: Argv<'_>) {
    let Some(request) = PlainAcquire::parse(&argv[1..], settings::current().max_ttl_ms) else {
        return run(ctx, argv, parse::acquire::<false>);
    };
    let (keyspace, client) = (Keyspace::new(ctx, Some((argv[1], request.key))), state::client(ctx));
    match &state::lean(
        &keyspace,
        #[inline(always)]
        |lean| lean.acquire(client, request),
    ) {
        Some(grant) => replies::send_grant(ctx, grant),
        None => answer(ctx, &keyspace, argv, parse::acquire::<false>),
    }
}

/// `LOCK.RELEASE`, which may also come from the primary.
#[inline(always)]
fn release(ctx: &Context, argv: Argv<'_>) {
    let key = argv[1].bytes();
    let mut keyspace = Keyspace::new(ctx, Some((argv[1], key)));
    keyspace.running = Running::Release;
    if is_replayed(ctx, &keyspace) {
        replay(ctx, &mut keyspace, argv, |step, key, owner, news| step.replay_last_release(key, &owner.into(), news));
    } else if let [_, _, owner] = argv
        && release_lean(&keyspace, key, owner.bytes())
    {
        ctx.reply_number(1);
    } else {
        answer(ctx, &keyspace, argv, parse::release::<false>);
    }
}

#[inline(always)]
fn release_lean(keyspace: &Keyspace<'_>, key: &[u8], owner: &[u8]) -> bool {
    state::lean(
        keyspace,
        #[inline(always)]
        |lean| lean.release(key, owner).then_some(()),
    )
    .is_some()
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
    let words = words(argv);
    if ctx.wants_keys() {
        ctx.declare_written_key(1);
        return Exec::command_start(&words).iter().for_each(|start| ctx.declare_keys_of(&argv[1 + start..], 1 + start));
    }
    let keyspace = Keyspace::new(ctx, Some((argv[1], words[0])));
    let guarded = Exec::parse(Args::new(&words, keyspace.db(), 0))
        .and_then(|exec| state::execute(ctx, &keyspace, &exec.guard()).map(|_| exec));
    let exec = match guarded {
        Ok(exec) => exec,
        Err(error) => return replies::send_error(ctx, &error),
    };
    let command = &argv[1 + exec.command_start..];
    let Some(reply) = ctx.call_for_client(command) else {
        return ctx.reply_error(&format!("ERR unknown command {}", quoted(command[0].bytes())));
    };
    // Redis 7.0 gives this refusal the wrong code.
    if let Some(cause) = reply.error().and_then(|error| error.strip_prefix(b"ERR acl verification failed, ")) {
        return ctx.reply_error(&format!("NOPERM {}", cause.escape_ascii()));
    }
    reply.forward();
    if let Some(release) = exec.release()
        && reply.error().is_none()
        && !release_lean(&keyspace, words[0], words[1])
    {
        // It fails only if the command has replaced the lock with another type, and then the hold is over anyway.
        drop(state::execute(ctx, &keyspace, &release));
    }
}
