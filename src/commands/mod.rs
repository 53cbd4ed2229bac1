//! The handlers. Each parses, calls the engine and replies; `table` says which command has which.

mod table;

use lock_engine::parse::{Args, Exec, Parser, quoted};
use lock_engine::{Key, Step};
use smallvec::SmallVec;

use crate::host::{self, Argv, Context};
use crate::keyspace::Keyspace;
use crate::{replies, settings, state};

/// The id that Redis gives to the client that replays the AOF.
const AOF_CLIENT: u64 = u64::MAX;

pub fn register(ctx: &Context) -> Result<(), &'static str> {
    ctx.add_commands(&table::COMMANDS, c"lock")
}

/// The arguments after the command's name.
#[inline]
fn words<'a>(argv: Argv<'a>) -> SmallVec<[&'a [u8]; 8]> {
    argv[1..].iter().map(|arg| arg.bytes()).collect()
}

#[inline]
fn prepare<'a>(ctx: &'a Context, argv: Argv<'a>, words: &'a [&'a [u8]]) -> (Keyspace<'a>, Args<'a>) {
    let keyspace = Keyspace::new(ctx, argv.get(1).copied().zip(words.first().copied()));
    let args = Args::new(words, keyspace.db(), settings::current().max_ttl_ms);
    (keyspace, args)
}

fn run(ctx: &Context, argv: Argv<'_>, parse: Parser) {
    let words = words(argv);
    let (keyspace, args) = prepare(ctx, argv, &words);
    match &parse(args) {
        Ok(request) => replies::send(ctx, &state::execute(ctx, &keyspace, request)),
        Err(error) => replies::send(ctx, &Err(error.clone())),
    }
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
    let command = Exec::command_start(&words).map(|start| &argv[1 + start..]);
    if ctx.wants_keys() {
        ctx.declare_written_key(1);
        return command.iter().for_each(|command| ctx.declare_keys_of(command, argv.len() - command.len()));
    }
    let (keyspace, args) = prepare(ctx, argv, &words);
    let guarded = Exec::parse(args).and_then(|exec| {
        state::execute(ctx, &keyspace, &exec.guard())?;
        Ok((exec, command?))
    });
    let (exec, command) = match guarded {
        Ok(guarded) => guarded,
        Err(error) => return replies::send(ctx, &Err(error)),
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

/// `LOCK._APPLY key batch`.
fn apply(ctx: &Context, argv: Argv<'_>) {
    let words = words(argv);
    let (keyspace, _) = prepare(ctx, argv, &words);
    if !keyspace.flags.is_replicated() && ctx.client_id() != AOF_CLIENT {
        return ctx.reply_error("ERR LOCK._APPLY is for replication and the AOF only");
    }
    let (key, news) = (Key::new(keyspace.db(), words[0]), !keyspace.flags.is_loading());
    let outcome = state::with_engine(|engine, now| Step::new(engine, &keyspace, now).replay(&key, words[1], news));
    match outcome {
        Some(Ok(())) => ctx.reply_number(1),
        Some(Err(error)) => {
            let text = format!("ERR cannot apply a change to the lock {}: {error}", quoted(&key.name));
            host::log(&text);
            ctx.reply_error(&text);
        }
        None => replies::send(ctx, &Err(lock_engine::Error::Reentered)),
    }
}
