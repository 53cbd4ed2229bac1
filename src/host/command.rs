//! Declaring commands, and calling their handlers.

use std::ffi::{CStr, CString, c_int};
use std::{mem, ptr, slice};

use redis_module::raw::{
    self, RedisModuleCommandArg, RedisModuleCommandHistoryEntry, RedisModuleCommandInfo, RedisModuleCommandInfoVersion,
    RedisModuleCommandKeySpec, RedisModuleCtx, RedisModuleString,
};

use super::context::Context;
use super::status::{OK, check, guarded};
use super::string::Str;

/// The command's name, then its arguments.
pub type Argv<'a> = &'a [Str<'a>];

pub struct Command {
    pub name: &'static CStr,
    pub handler: Handler,
    /// As in `COMMAND INFO`: with the name, and negative for a minimum.
    pub arity: i32,
    pub flags: &'static CStr,
    /// ACL categories. The last may be the module's own.
    pub categories: &'static [&'static str],
    /// Hints for clients, as in `COMMAND INFO`.
    pub tips: Option<&'static CStr>,
    pub keys: KeySpec,
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
    pub since: &'static CStr,
    pub args: &'static [Arg],
}

#[derive(Clone, Copy)]
pub enum KeySpec {
    None,
    ReadFirst,
    WriteFirst,
    WriteAll,
    /// `numkeys key [key ...]`. ACLs see every key, but a cluster routes by the first alone.
    WriteCounted,
}

/// An argument as `COMMAND DOCS` shows it.
#[derive(Clone, Copy)]
pub struct Arg {
    pub name: &'static CStr,
    pub kind: ArgKind,
    pub token: Option<&'static CStr>,
    pub optional: bool,
    pub multiple: bool,
}

#[derive(Clone, Copy)]
pub enum ArgKind {
    Key,
    Text,
    Pattern,
    Number,
    Token,
    OneOf(&'static [Arg]),
    Block(&'static [Arg]),
}

/// Redis passes no data to a command's function, so each handler needs a type of its own: see [`handler`].
pub trait Run {
    fn run(ctx: &Context, argv: Argv<'_>);
}

pub struct Handler(raw::RedisModuleCmdFunc);

macro_rules! handler {
    ($run:expr) => {{
        struct This;
        impl $crate::host::Run for This {
            #[inline]
            fn run(ctx: &$crate::host::Context, argv: $crate::host::Argv<'_>) {
                let run: fn(&$crate::host::Context, $crate::host::Argv<'_>) = $run;
                run(ctx, argv);
            }
        }
        $crate::host::Handler::of::<This>()
    }};
}
pub(crate) use handler;

impl Handler {
    pub const fn of<R: Run>() -> Self {
        unsafe extern "C" fn call<R: Run>(
            ctx: *mut RedisModuleCtx,
            argv: *mut *mut RedisModuleString,
            argc: c_int,
        ) -> c_int {
            // SAFETY: Redis passes a live context and argv.
            unsafe { answering(ctx, argv, argc, R::run) }
        }
        Self(Some(call::<R>))
    }
}

/// Runs a callback that owes the client a reply, even if it panics.
///
/// # Safety
/// The context and the `argc` strings of `argv` last for this call.
#[inline]
pub(super) unsafe fn answering(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
    body: impl FnOnce(&Context, Argv<'_>),
) -> c_int {
    // SAFETY: by the caller's promise; a `Str` is laid out as its pointer.
    let (ctx, argv) = unsafe { (Context::new(ctx), slice::from_raw_parts(argv.cast::<Str<'_>>(), argc as usize)) };
    if guarded(|| body(&ctx, argv)).is_none() {
        guarded(|| ctx.reply_error("ERR internal error in redis-lock; the server's log has the cause"));
    }
    OK
}

const WRITE: u32 = raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_ACCESS | raw::REDISMODULE_CMD_KEY_UPDATE;
const READ: u32 = raw::REDISMODULE_CMD_KEY_RO | raw::REDISMODULE_CMD_KEY_ACCESS;

impl Context {
    /// `own_category` is left out where the server cannot add one (before Redis 7.4), as are all before Redis 7.2.
    pub fn add_commands(&self, commands: &[Command], own_category: &CStr) -> Result<(), &'static str> {
        // SAFETY: the context is the one for loading.
        let added =
            unsafe { raw::RedisModule_AddACLCategory.is_some_and(|add| add(self.raw, own_category.as_ptr()) == OK) };
        let known = |category: &&str| added || category.as_bytes() != own_category.to_bytes();
        commands.iter().try_for_each(|command| {
            let categories: Vec<_> = command.categories.iter().copied().filter(known).collect();
            self.add_command(command, &CString::new(categories.join(" ")).unwrap_or_default())
        })
    }

    fn add_command(&self, command: &Command, categories: &CStr) -> Result<(), &'static str> {
        let (mut key_specs, mut lists) = (key_specs(command.keys), Vec::new());
        let version = RedisModuleCommandInfoVersion {
            version: 1,
            sizeof_historyentry: size_of::<RedisModuleCommandHistoryEntry>(),
            sizeof_keyspec: size_of::<RedisModuleCommandKeySpec>(),
            sizeof_arg: size_of::<RedisModuleCommandArg>(),
        };
        let info = RedisModuleCommandInfo {
            version: &version,
            summary: command.summary.as_ptr(),
            complexity: command.complexity.as_ptr(),
            since: command.since.as_ptr(),
            history: ptr::null_mut(),
            tips: command.tips.map_or(ptr::null(), CStr::as_ptr),
            arity: command.arity,
            key_specs: if key_specs.len() > 1 { key_specs.as_mut_ptr() } else { ptr::null_mut() },
            args: arg_list(command.args, &mut lists),
        };
        let (name, flags) = (command.name.as_ptr(), command.flags.as_ptr());
        // SAFETY: the context is the one for loading. Each array ends with a zeroed element, and Redis copies them all.
        unsafe {
            check(
                api!(RedisModule_CreateCommand(self.raw, name, command.handler.0, flags, 0, 0, 0)),
                "a LOCK.* command name is taken",
            )?;
            let created = api!(RedisModule_GetCommand(self.raw, name));
            if created.is_null() {
                return Err("a command that it has just added cannot be found");
            }
            check(api!(RedisModule_SetCommandInfo(created, &info)), "a command's description was refused")?;
            let status = raw::RedisModule_SetCommandACLCategories.map_or(OK, |set| set(created, categories.as_ptr()));
            check(status, "an ACL category was refused")
        }
    }
}

fn key_specs(keys: KeySpec) -> Vec<RedisModuleCommandKeySpec> {
    // SAFETY: the structure is plain C data, and all zeros ends a list of them.
    let end: RedisModuleCommandKeySpec = unsafe { mem::zeroed() };
    let mut first = RedisModuleCommandKeySpec {
        flags: WRITE.into(),
        begin_search_type: raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX,
        ..end
    };
    first.bs.index.pos = 1;
    match keys {
        KeySpec::None => vec![end],
        KeySpec::WriteFirst => vec![first, end],
        KeySpec::ReadFirst => vec![RedisModuleCommandKeySpec { flags: READ.into(), ..first }, end],
        KeySpec::WriteAll => {
            first.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
            (first.fk.range.lastkey, first.fk.range.keystep) = (-1, 1);
            vec![first, end]
        }
        KeySpec::WriteCounted => {
            // A cluster ignores a counted spec. This one is for routing alone, so no key is listed twice.
            let mut route =
                RedisModuleCommandKeySpec { flags: (WRITE | raw::REDISMODULE_CMD_KEY_NOT_KEY).into(), ..first };
            route.bs.index.pos = 2;
            first.find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_KEYNUM;
            (first.fk.keynum.firstkey, first.fk.keynum.keystep) = (1, 1);
            vec![first, route, end]
        }
    }
}

/// `lists` keeps the arrays alive.
fn arg_list(args: &[Arg], lists: &mut Vec<Vec<RedisModuleCommandArg>>) -> *mut RedisModuleCommandArg {
    // SAFETY: the structure is plain C data, and all zeros ends a list of them.
    let end: RedisModuleCommandArg = unsafe { mem::zeroed() };
    let describe = |arg: &Arg| RedisModuleCommandArg {
        name: arg.name.as_ptr(),
        type_: match arg.kind {
            ArgKind::Key => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY,
            ArgKind::Text => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
            ArgKind::Pattern => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PATTERN,
            ArgKind::Number => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
            ArgKind::Token => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
            ArgKind::OneOf(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
            ArgKind::Block(_) => raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
        },
        key_spec_index: if matches!(arg.kind, ArgKind::Key) { 0 } else { -1 },
        token: arg.token.map_or(ptr::null(), CStr::as_ptr),
        flags: (u32::from(arg.optional) * raw::REDISMODULE_CMD_ARG_OPTIONAL
            + u32::from(arg.multiple) * raw::REDISMODULE_CMD_ARG_MULTIPLE) as c_int,
        subargs: if let ArgKind::OneOf(parts) | ArgKind::Block(parts) = arg.kind {
            arg_list(parts, lists)
        } else {
            ptr::null_mut()
        },
        ..end
    };
    let mut list: Vec<_> = args.iter().map(describe).chain([end]).collect();
    let start = list.as_mut_ptr();
    lists.push(list);
    start
}
