//! The usual handler: parse, call the engine, reply. Acquiring and releasing try the fast path first.

use lock_engine::Server;
use lock_engine::parse::{self, Args, Parser, PlainAcquire, quoted};
use smallvec::SmallVec;

use super::replay::{is_replayed, replay_release};
use super::slots;
use crate::host::{self, Argv, Context};
use crate::keyspace::{Keyspace, Running};
use crate::{replies, settings, state};

/// The arguments after the command's name.
pub fn words(argv: Argv<'_>) -> SmallVec<[&[u8]; 12]> {
    let mut words = SmallVec::new();
    argv[1..].iter().for_each(|arg| words.push(arg.bytes()));
    words
}

pub fn run(ctx: &Context, argv: Argv<'_>, parse: Parser) {
    answer(ctx, &mut Keyspace::new(ctx, argv.get(1).map(|&first| (first, first.bytes()))), argv, parse);
}

/// For commands that begin `numkeys key [key ...]`.
pub fn run_counted(ctx: &Context, argv: Argv<'_>, parse: Parser) {
    let count = || Args::new(&words(argv), 0, 0).key_names().map_or(0, <[_]>::len);
    match slots::check(ctx, || argv[2..2 + count()].to_vec()) {
        Ok(()) => run(ctx, argv, parse),
        Err(error) => ctx.reply_error(error),
    }
}

#[inline(never)]
fn answer(ctx: &Context, keyspace: &mut Keyspace<'_>, argv: Argv<'_>, parse: Parser) {
    match &parse(Args::new(&words(argv), keyspace.db, settings::current().max_ttl_ms)) {
        Ok(request) => replies::send(ctx, &state::execute(ctx, keyspace, request, true)),
        Err(error) => replies::send_error(ctx, error),
    }
}

/// `LOCK.RESUME`, of which the server's log tells too, since that outlasts a restart.
pub fn resume(ctx: &Context, argv: Argv<'_>) {
    let who = Keyspace::new(ctx, None).who(state::client(ctx));
    host::log(&format!("LOCK.RESUME was sent by {}", quoted(&who)));
    run(ctx, argv, parse::resume);
}

/// `LOCK.ACQUIRE`.
#[inline(always)]
pub fn acquire(ctx: &Context, argv: Argv<'_>) {
    let Some(request) = PlainAcquire::parse(&argv[1..], settings::current().max_ttl_ms) else {
        return run(ctx, argv, parse::acquire::<false>);
    };
    let (mut keyspace, client) = (Keyspace::new(ctx, Some((argv[1], request.key))), state::client(ctx));
    match &state::fast_path(
        &mut keyspace,
        #[inline(always)]
        |path| path.acquire(client, request, host::monotonic_micros),
    ) {
        Some(grant) => replies::send_grant(ctx, grant),
        None => answer(ctx, &mut keyspace, argv, parse::acquire::<false>),
    }
}

/// `LOCK.RELEASE`, which may also come from the primary.
#[inline(always)]
pub fn release(ctx: &Context, argv: Argv<'_>) {
    let key = argv[1].bytes();
    let mut keyspace = Keyspace::new(ctx, Some((argv[1], key)));
    keyspace.running = Running::Release;
    if is_replayed(ctx, &keyspace) {
        replay_release(ctx, &mut keyspace, argv);
    } else if let [_, _, owner] = argv
        && release_fast(&mut keyspace, key, owner.bytes())
    {
        ctx.reply_number(1);
    } else {
        answer(ctx, &mut keyspace, argv, parse::release::<false>);
    }
}

#[inline(always)]
pub fn release_fast(keyspace: &mut Keyspace<'_>, key: &[u8], owner: &[u8]) -> bool {
    state::fast_path(
        keyspace,
        #[inline(always)]
        |path| path.release(key, owner).then_some(()),
    )
    .is_some()
}
