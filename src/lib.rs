//! redis-lock: locking as a native Redis command.
//!
//! This crate only joins Redis to the rules in `lock-engine`. Imports run one way: `commands`; `events`, `stored`;
//! `recovery`, `eviction`, `census`; `replication`, `sentinels`; `restore`, `long_holds`; `cluster`; `state`; `keyspace`, `replies`; `removals`, `walk`; `journal`, `aside`;
//! the small files; `host`.

mod aside;
mod census;
mod cluster;
mod commands;
mod config_file;
mod events;
mod eviction;
mod expiry;
mod host;
mod journal;
mod keyspace;
mod long_holds;
mod notices;
mod own_address;
mod recovery;
mod removals;
mod replication;
mod replies;
mod restore;
mod sentinels;
mod settings;
mod shown_settings;
mod state;
mod stored;
mod walk;
mod wire;

use lock_engine::Notice;
use lock_engine::safety::JournalState;

host::export_module!(c"lock", load, start);

fn load(ctx: &host::Context) -> Result<(), &'static str> {
    settings::register::<events::Events>(ctx)?;
    ctx.add_commands(&commands::COMMANDS, c"lock")?;
    ctx.add_data_type::<stored::LeaseLock>(settings::save_fence())?;
    ctx.listen::<events::Events>()
}

fn start(ctx: &host::Context) {
    ctx.listen_to_cluster::<events::Events>();
    journal::set_waker(host::wake::<events::Events>);
    state::set_reporter(replication::report_and_beat);
    replication::listen(ctx);
    shown_settings::refresh(ctx);
    state::notice(Notice::Journal(JournalState::Starting));
    state::notice(Notice::Loading);
    if ctx.flags().is_primary() {
        state::notice(Notice::Promoted);
    }
    recovery::begin(ctx, config_file::note_loading(ctx));
}
