//! Where the server and the module are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn project_root() -> &'static Path {
    let this_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    this_crate.ancestors().nth(2).expect("crates/testkit lies in the project")
}

pub fn server_binary() -> PathBuf {
    env::var_os("REDIS_SERVER").map_or("redis-server".into(), PathBuf::from)
}

pub fn module_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("REDIS_LOCK_MODULE").map_or_else(build_module, PathBuf::from));
    &PATH
}

/// `cargo test` does not build a cdylib, and a stale one would test old code.
fn build_module() -> PathBuf {
    let status = Command::new(env!("CARGO"))
        .args(["build", "--quiet", "--release", "--package", "redis-lock-module"])
        .current_dir(project_root())
        .status()
        .expect("cargo runs");
    assert!(status.success(), "the module does not build");
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    let file = format!("release/libredis_lock{}", env::consts::DLL_SUFFIX);
    project_root().join(target).join(file)
}
