//! Every command, once: handler, flags, keys, ACL categories and `COMMAND DOCS`.
//!
//! Only acquiring is `deny-oom`, so that holders can renew, release and hand over when memory is full.

use std::ffi::CStr;

use lock_engine::parse;

use super::exec::exec;
use super::handlers::{acquire, release, resume, run, run_counted};
use super::replay::{acknowledge, apply};
use crate::host::ArgKind::{Block, Key, Number, OneOf, Pattern, Text, Token};
use crate::host::{Arg, ArgKind, Command, KeySpec, RUN_COMMAND, handler, run_scripted};
use crate::keyspace::{CHANGES_COMMAND, PROBE_COMMAND, RELEASE_COMMAND};
use crate::replication::BEAT_COMMAND;

const fn arg(name: &'static CStr, kind: ArgKind) -> Arg {
    Arg { name, kind, token: None, optional: false, multiple: false }
}

const fn named(token: &'static CStr, name: &'static CStr, kind: ArgKind) -> Arg {
    Arg { token: Some(token), ..arg(name, kind) }
}

const fn optional(arg: Arg) -> Arg {
    Arg { optional: true, ..arg }
}

const fn switch(token: &'static CStr, name: &'static CStr) -> Arg {
    optional(named(token, name, Token))
}

const KEY: Arg = arg(c"key", Key);
const NUMKEYS: Arg = arg(c"numkeys", Number);
const KEYS: Arg = Arg { multiple: true, ..KEY };
const OWNER: Arg = arg(c"owner", Text);
const TTL: Arg = arg(c"ttl", Number);
const SHARED: Arg = named(c"SHARED", c"shared", Token);
const LIMIT: Arg = named(c"LIMIT", c"n", Number);
const ENTRY: Arg = optional(named(c"ENTRY", c"name", Text));
const KEEPALIVE: Arg = switch(c"KEEPALIVE", c"keepalive");
const COUNT: Arg = optional(named(c"COUNT", c"count", Number));
const WAIT: Arg = optional(named(c"WAIT", c"wait-ms", Number));
const EXACT: Arg = switch(c"EXACT", c"exact");
const UPTO: Arg = switch(c"UPTO", c"upto");
const FENCE: Arg = optional(named(c"FENCE", c"fence", Number));
const META: Arg = optional(named(c"META", c"text", Text));
const REASON: Arg = optional(named(c"REASON", c"reason", Text));
const NOW: Arg = switch(c"NOW", c"now");
const REPLYTO: Arg = optional(named(c"REPLYTO", c"replyto", Block(&[arg(c"inbox", Text), arg(c"tag", Text)])));
const HOLDING: Arg = optional(named(
    c"HOLDING",
    c"holding",
    Block(&[arg(c"numowners", Number), Arg { multiple: true, ..arg(c"outer-owner", Text) }]),
));

macro_rules! acquire_args {
    ($($keys:expr),+; $($own:expr)?) => {
        &[
            $($keys,)+
            TTL,
            optional(named(c"OWNER", c"id", Text)),
            WAIT,
            optional(arg(c"mode", OneOf(&[SHARED, LIMIT]))),
            optional(named(c"WEIGHT", c"weight", Number)),
            $($own,)?
            META,
            ENTRY,
            optional(named(c"MINHOLD", c"minhold-ms", Number)),
            optional(named(c"MAXHOLD", c"maxhold-ms", Number)),
            KEEPALIVE,
            switch(c"LEGACY", c"legacy"),
            optional(named(c"HEAL", c"heal-ms", Number)),
            switch(c"NX", c"nx"),
            switch(c"WHY", c"why"),
            HOLDING,
            REPLYTO,
        ]
    };
}

const PER_KEY: &CStr = c"O(K log N), for K keys with N holds and waiters each";

const PROBE: Command = Command {
    name: PROBE_COMMAND,
    handler: handler!(|ctx, _| ctx.reply_number(1)),
    arity: 2,
    flags: c"write fast no-monitor no-slowlog",
    categories: &["write"],
    tips: None,
    keys: KeySpec::WriteFirst,
    summary: c"Internal: tests whether a key may be written.",
    complexity: c"O(1)",
    since: c"0.1.0",
    args: &[KEY],
};

/// What most commands share.
const USUAL: Command = Command {
    flags: c"write fast",
    categories: &["write", "lock"],
    complexity: c"O(log N), for a lock with N holds and waiters",
    ..PROBE
};

/// The tip keeps a reply, which time alone can make false, out of client-side caches.
const LOOK: Command = Command {
    flags: c"readonly",
    categories: &["read", "lock"],
    tips: Some(c"nondeterministic_output"),
    keys: KeySpec::ReadFirst,
    ..USUAL
};

const ADMIN: Command = Command { categories: &["admin", "dangerous"], ..USUAL };

pub const COMMANDS: [Command; 21] = [
    Command {
        name: c"lock.acquire",
        handler: handler!(acquire),
        arity: -3,
        flags: c"write deny-oom fast",
        categories: &["write", "blocking", "lock"],
        summary: c"Takes a lock for ttl milliseconds, waiting in line if asked to. Returns owner, fence and validity.",
        args: acquire_args!(KEY; switch(c"SEATS", c"seats")),
        ..USUAL
    },
    Command {
        name: c"lock.renew",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::renew::<false>)),
        arity: -4,
        summary: c"Makes a hold last at least ttl more milliseconds.",
        args: &[KEY, OWNER, TTL, KEEPALIVE, EXACT, UPTO, FENCE, REPLYTO],
        ..USUAL
    },
    Command {
        name: RELEASE_COMMAND,
        handler: handler!(release),
        arity: -3,
        summary: c"Ends a hold or one of its entries, and hands the lock to the next waiter.",
        args: &[KEY, OWNER, ENTRY, NOW],
        ..USUAL
    },
    Command {
        name: c"lock.check",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::check)),
        arity: -3,
        flags: c"readonly fast",
        summary: c"Returns the milliseconds that a hold is sure to last, or 0.",
        args: &[KEY, OWNER, FENCE],
        ..LOOK
    },
    Command {
        name: c"lock.info",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::info)),
        arity: -2,
        summary: c"Describes a lock's holders and waiters.",
        complexity: c"O(M log N), for M of a lock's N holds and waiters",
        args: &[KEY, COUNT],
        ..LOOK
    },
    Command {
        name: c"lock.macquire",
        handler: handler!(|ctx, argv| run_counted(ctx, argv, parse::acquire::<true>)),
        arity: -4,
        flags: c"write deny-oom",
        categories: &["write", "blocking", "lock"],
        keys: KeySpec::WriteCounted,
        summary: c"Takes several locks, all or none, under one fence.",
        complexity: PER_KEY,
        args: acquire_args!(NUMKEYS, KEYS;),
        ..USUAL
    },
    Command {
        name: c"lock.mrenew",
        handler: handler!(|ctx, argv| run_counted(ctx, argv, parse::renew::<true>)),
        arity: -5,
        flags: c"write",
        keys: KeySpec::WriteCounted,
        summary: c"Renews several holds, all or none.",
        complexity: PER_KEY,
        args: &[NUMKEYS, KEYS, OWNER, TTL, KEEPALIVE, EXACT, UPTO, FENCE, REPLYTO],
        ..USUAL
    },
    Command {
        name: c"lock.mrelease",
        handler: handler!(|ctx, argv| run_counted(ctx, argv, parse::release::<true>)),
        arity: -4,
        flags: c"write",
        keys: KeySpec::WriteCounted,
        summary: c"Releases several holds, and returns how many.",
        complexity: PER_KEY,
        args: &[NUMKEYS, KEYS, OWNER, ENTRY, NOW],
        ..USUAL
    },
    Command {
        name: c"lock.convert",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::convert)),
        arity: -4,
        summary: c"Changes a hold's limit, with no gap, waiting for other holds to leave if asked to.",
        args: &[
            KEY,
            OWNER,
            arg(c"mode", OneOf(&[named(c"EXCLUSIVE", c"exclusive", Token), SHARED, LIMIT])),
            WAIT,
            HOLDING,
            REPLYTO,
        ],
        ..USUAL
    },
    Command {
        name: c"lock.exec",
        handler: handler!(exec),
        arity: -4,
        flags: c"write",
        summary: c"Runs one command only if the owner holds the lock.",
        complexity: c"O(log N), for a lock with N holds, plus that of the command",
        args: &[
            KEY,
            OWNER,
            FENCE,
            switch(c"RELEASE", c"release"),
            arg(c"command", Text),
            Arg { multiple: true, ..optional(arg(c"arg", Text)) },
        ],
        ..USUAL
    },
    Command {
        name: c"lock.await",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::await_change)),
        arity: -3,
        categories: &["read", "blocking", "lock"],
        summary: c"Waits for holds to end, or for a new holder, without joining the queue.",
        args: &[
            KEY,
            arg(c"ms", Number),
            optional(arg(
                c"until",
                OneOf(&[named(c"ENDED", c"ended-fence", Number), named(c"AFTER", c"after-fence", Number)]),
            )),
            REPLYTO,
        ],
        ..LOOK
    },
    Command {
        name: c"lock.inbox",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::inbox)),
        arity: 2,
        flags: c"deny-script allow-stale",
        categories: &["blocking", "lock"],
        keys: KeySpec::None,
        summary: c"Returns this connection's inbox and the replies that REPLYTO has sent there, waiting for the first.",
        complexity: c"O(M), for M replies",
        since: c"0.2.0",
        args: &[arg(c"ms", Number)],
        ..LOOK
    },
    Command {
        name: c"lock.report",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::report)),
        arity: -4,
        // Redis must not take it for a write, since the job's trouble may be that writes are refused.
        flags: c"fast",
        summary: c"Logs that a job was killed or skipped for want of its lock.",
        complexity: c"O(1)",
        since: c"0.3.0",
        args: &[
            KEY,
            OWNER,
            arg(c"event", OneOf(&[named(c"KILLED", c"killed", Token), named(c"SKIPPED", c"skipped", Token)])),
            FENCE,
            META,
            REASON,
        ],
        ..USUAL
    },
    Command {
        name: c"lock.break",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::break_holds)),
        arity: -3,
        flags: c"write admin",
        summary: c"Ends or drains holds, whoever owns them.",
        complexity: c"O(M log N), for M of a lock's N holds",
        args: &[
            KEY,
            arg(c"target", OneOf(&[named(c"FENCE", c"fence", Number), named(c"ALL", c"all", Token)])),
            switch(c"DRAIN", c"drain"),
            REASON,
        ],
        ..ADMIN
    },
    Command {
        name: c"lock.log",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::log)),
        arity: -1,
        flags: c"admin allow-stale allow-loading",
        keys: KeySpec::None,
        summary: c"Lists the latest incidents, such as holds that ended other than by release.",
        complexity: c"O(N), for N entries in the log",
        args: &[COUNT, optional(named(c"MATCH", c"pattern", Pattern))],
        ..ADMIN
    },
    Command {
        name: c"lock.top",
        handler: handler!(|ctx, argv| run(ctx, argv, parse::top)),
        arity: -1,
        flags: c"admin allow-stale allow-loading",
        keys: KeySpec::None,
        summary: c"Lists the most contended keys.",
        complexity: c"O(1)",
        since: c"0.2.0",
        args: &[COUNT, switch(c"RESET", c"reset")],
        ..ADMIN
    },
    Command {
        name: c"lock.resume",
        handler: handler!(resume),
        arity: 1,
        flags: c"admin fast deny-script",
        keys: KeySpec::None,
        summary: c"Ends any grace now. Holds that the server has forgotten can then get a second owner.",
        complexity: c"O(1)",
        since: c"0.3.0",
        args: &[],
        ..ADMIN
    },
    Command {
        name: CHANGES_COMMAND,
        handler: handler!(apply),
        arity: 3,
        categories: &["write"],
        summary: c"Internal: carries changes to replicas and the AOF.",
        args: &[KEY, arg(c"batch", Text)],
        ..USUAL
    },
    Command {
        name: BEAT_COMMAND,
        handler: handler!(acknowledge),
        arity: 3,
        flags: c"fast no-monitor no-slowlog allow-stale",
        categories: &[],
        keys: KeySpec::ReadFirst,
        summary: c"Internal: asks a replica to acknowledge.",
        args: &[KEY, arg(c"beat", Text)],
        ..PROBE
    },
    Command { arity: -2, keys: KeySpec::WriteAll, args: &[KEYS], ..PROBE },
    Command {
        name: RUN_COMMAND,
        handler: handler!(|ctx, _| run_scripted(ctx)),
        arity: 1,
        flags: c"no-monitor no-slowlog",
        categories: &[],
        keys: KeySpec::None,
        summary: c"Internal: lets LOCK.EXEC run another module's command where it cannot block.",
        args: &[],
        ..PROBE
    },
];
