//! Commands that come from the primary or the AOF.

use lock_engine::encoding::{self, Malformed};
use lock_engine::parse::quoted;
use lock_engine::{Engine, Error, Key, Micros};

use crate::host::{self, Argv, Context};
use crate::keyspace::{Keyspace, Running};
use crate::{long_holds, removals, replication, replies, state};

/// The id that Redis gives to the client that replays the AOF.
const AOF_CLIENT: u64 = u64::MAX;

/// Given the key, the argument after it, and the time if this is news rather than history that is being loaded.
type Apply = fn(&mut Engine, &mut Keyspace<'_>, &Key, &[u8], Option<Micros>) -> Result<(), Malformed>;

#[inline]
pub fn is_replayed(ctx: &Context, keyspace: &Keyspace<'_>) -> bool {
    keyspace.flags.is_replicated() || ctx.client_id() == AOF_CLIENT
}

/// `LOCK._C key batch`.
pub fn apply(ctx: &Context, argv: Argv<'_>) {
    let mut keyspace = Keyspace::new(ctx, Some((argv[1], argv[1].bytes())));
    if is_replayed(ctx, &keyspace) {
        replay(ctx, &mut keyspace, argv, |engine, keyspace, key, batch, news_at| {
            engine.handle_batch(keyspace, key, batch, news_at)?;
            if batch == encoding::BEFORE_EVICTION {
                removals::announce_eviction(key.clone());
            }
            Ok(())
        });
    } else {
        ctx.reply_error("ERR LOCK._C is for replication and the AOF only");
    }
}

/// `LOCK._ACK key beat`.
pub fn acknowledge(ctx: &Context, argv: Argv<'_>) {
    let flags = ctx.flags();
    if !flags.is_replicated() {
        return ctx.reply_error("ERR LOCK._ACK is for replication only");
    }
    // A primary that imports a slot may be sent the beats of that slot's old primary.
    if !flags.is_primary() {
        long_holds::forget();
        replication::hear(ctx, argv[2].bytes());
    }
    ctx.reply_number(1);
}

pub fn replay_release(ctx: &Context, keyspace: &mut Keyspace<'_>, argv: Argv<'_>) {
    replay(ctx, keyspace, argv, |engine, keyspace, key, owner, news_at| {
        engine.handle_last_release(keyspace, key, &owner.into(), news_at);
        Ok(())
    });
}

fn replay(ctx: &Context, keyspace: &mut Keyspace<'_>, argv: Argv<'_>, apply: Apply) {
    keyspace.running = Running::Replay;
    let (name, argument) = (argv[1].bytes(), argv[2].bytes());
    let (key, news) = (Key::new(keyspace.db, name), !keyspace.flags.is_loading());
    match state::with_engine(|engine, now| apply(engine, keyspace, &key, argument, news.then_some(now.wall))) {
        Some(Ok(())) => ctx.reply_number(1),
        Some(Err(error)) => {
            let text = format!("ERR cannot apply a change to the lock {}: {error}", quoted(name));
            host::log(&text);
            if news && !keyspace.flags.is_primary() {
                replication::diverged();
            }
            ctx.reply_error(&text);
        }
        None => replies::send_error(ctx, &Error::Reentered),
    }
}
