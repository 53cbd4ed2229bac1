//! The `lock.*` settings.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use lock_engine::Settings;

use crate::host::{Configured, Context};

const DEFAULT: Settings = Settings::DEFAULT;
const LARGEST_COUNT: u64 = 1_000_000_000;

static MAX_TTL: AtomicU64 = AtomicU64::new(DEFAULT.max_ttl_ms);
static MAX_HOLDS: AtomicU64 = AtomicU64::new(DEFAULT.max_holds as u64);
static MAX_WAITERS: AtomicU64 = AtomicU64::new(DEFAULT.max_waiters as u64);
static MAX_QUEUED: AtomicU64 = AtomicU64::new(DEFAULT.max_queued as u64);
static FAILOVER_GRACE: AtomicU64 = AtomicU64::new(DEFAULT.failover_grace_ms);
static CONFIRM_REPLICAS: AtomicU64 = AtomicU64::new(DEFAULT.confirm_replicas as u64);
static CONFIRM_TIMEOUT: AtomicU64 = AtomicU64::new(DEFAULT.confirm_timeout_ms);
static LOG_LENGTH: AtomicU64 = AtomicU64::new(DEFAULT.log_length as u64);
static ALLOW_EVICTION: AtomicBool = AtomicBool::new(false);
static PREFER_AVAILABILITY: AtomicBool = AtomicBool::new(false);
static SAVE_FENCE: AtomicBool = AtomicBool::new(false);

pub fn register<C: Configured>(ctx: &Context) -> Result<(), &'static str> {
    ctx.add_number::<C>(c"max-ttl", &MAX_TTL, 1..=Settings::LONGEST_MS)?;
    ctx.add_number::<C>(c"max-holds", &MAX_HOLDS, 1..=LARGEST_COUNT)?;
    ctx.add_number::<C>(c"max-waiters", &MAX_WAITERS, 0..=LARGEST_COUNT)?;
    ctx.add_number::<C>(c"max-queued", &MAX_QUEUED, 0..=LARGEST_COUNT)?;
    ctx.add_number::<C>(c"failover-grace", &FAILOVER_GRACE, 0..=Settings::LONGEST_MS)?;
    ctx.add_number::<C>(c"confirm-replicas", &CONFIRM_REPLICAS, 0..=1000)?;
    ctx.add_number::<C>(c"confirm-timeout", &CONFIRM_TIMEOUT, 1..=Settings::LONGEST_MS)?;
    ctx.add_number::<C>(c"log-length", &LOG_LENGTH, 0..=1_000_000)?;
    ctx.add_switch::<C>(c"allow-eviction", &ALLOW_EVICTION, false)?;
    ctx.add_switch::<C>(c"prefer-availability", &PREFER_AVAILABILITY, false)?;
    ctx.add_switch::<C>(c"save-fence", &SAVE_FENCE, true)?;
    ctx.load_settings()
}

#[inline]
pub fn current() -> Settings {
    Settings {
        max_ttl_ms: MAX_TTL.load(Relaxed),
        max_holds: MAX_HOLDS.load(Relaxed) as usize,
        max_waiters: MAX_WAITERS.load(Relaxed) as usize,
        max_queued: MAX_QUEUED.load(Relaxed) as usize,
        failover_grace_ms: FAILOVER_GRACE.load(Relaxed),
        confirm_replicas: CONFIRM_REPLICAS.load(Relaxed) as usize,
        confirm_timeout_ms: CONFIRM_TIMEOUT.load(Relaxed),
        log_length: LOG_LENGTH.load(Relaxed) as usize,
        ..DEFAULT
    }
}

pub fn save_fence() -> bool {
    SAVE_FENCE.load(Relaxed)
}

pub fn allow_eviction() -> bool {
    ALLOW_EVICTION.load(Relaxed)
}

pub fn prefers_availability() -> bool {
    PREFER_AVAILABILITY.load(Relaxed)
}
