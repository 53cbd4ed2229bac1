//! Whether the server will load this module when it next starts. If not, it will refuse an RDB that has a lock.

use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use crate::host::{self, Context};

/// The server's config file, which may be empty. It is set only if the module was loaded into a running server.
static CONFIG_FILE: OnceLock<PathBuf> = OnceLock::new();

/// To be called while the module loads. Gives whether the server is running already: one that is starting has no client.
pub fn note_loading(ctx: &Context) -> bool {
    let clients = ctx.call_words(c"CLIENT", &["LIST"]);
    let is_running = clients.whole().and_then(|list| list.text()).is_some_and(|list| !list.is_empty());
    if is_running {
        let info = ctx.call_words(c"INFO", &["server"]);
        let info = String::from_utf8_lossy(info.bytes());
        CONFIG_FILE
            .get_or_init(|| info.lines().find_map(|line| line.strip_prefix("config_file:")).unwrap_or_default().into());
    }
    is_running
}

pub fn loads_at_start() -> bool {
    let Some(config_file) = CONFIG_FILE.get() else { return true };
    let module = host::module_path().unwrap_or_default();
    let name = module.file_name().unwrap_or_default().to_string_lossy();
    let loads_it =
        |line: &str| line.trim_start().to_ascii_lowercase().starts_with("loadmodule") && line.contains(&*name);
    fs::read(config_file).is_ok_and(|config| String::from_utf8_lossy(&config).lines().any(loads_it))
}
