//! redis-lock: locking as a native Redis command.
//!
//! This crate only joins Redis to the rules in `lock-engine`. Imports run one way: `commands`; `events`, `stored`;
//! `replication`; `state`; `keyspace`, `replies`, `settings`; `expiry`, `wire`; `host`.

mod commands;
mod events;
mod expiry;
mod host;
mod keyspace;
mod replication;
mod replies;
mod settings;
mod state;
mod stored;
mod walk;
mod wire;

use lock_engine::Notice;

host::export_module!(c"lock", load);

fn load(ctx: &host::Context) -> Result<(), &'static str> {
    settings::register::<events::Events>(ctx)?;
    ctx.add_commands(&commands::COMMANDS, c"lock")?;
    ctx.add_data_type::<stored::LeaseLock>(settings::save_fence())?;
    ctx.listen::<events::Events>()?;
    ctx.listen_to_cluster::<events::Events>();
    replication::listen(ctx);
    state::notice(Notice::Loading);
    if ctx.flags().is_primary() {
        state::notice(Notice::Promoted);
    }
    Ok(())
}
