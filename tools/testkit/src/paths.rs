//! Where the server and the module are.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

pub fn project_root() -> &'static Path {
    let this_crate = Path::new(env!("CARGO_MANIFEST_DIR"));
    this_crate.ancestors().nth(2).expect("tools/testkit lies in the project")
}

pub fn server_binary() -> PathBuf {
    env::var_os("REDIS_SERVER").map_or("redis-server".into(), PathBuf::from)
}

pub fn module_path() -> &'static Path {
    static PATH: LazyLock<PathBuf> = LazyLock::new(|| {
        let build = || build_module("release", &["--release", "--package", "redis-lock-module"]);
        env::var_os("REDIS_LOCK_MODULE").map_or_else(build, PathBuf::from)
    });
    &PATH
}

/// The module of a release, such as `0.2.0`. `make test-matrix` builds each from git history.
pub fn released_module(version: &str) -> PathBuf {
    let name = format!("MODULE_{}", version.replace('.', "_"));
    env::var_os(&name).unwrap_or_else(|| panic!("{name} is not set; make test-matrix sets it")).into()
}

/// A build that can be told to panic.
pub fn debug_module_path() -> &'static Path {
    // Naming the tests too picks their features, so that no dependency is built again.
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| build_module("debug", &["--workspace", "--lib", "--test", "server"]));
    &PATH
}

/// `cargo test` does not build a cdylib, and a stale one would test old code.
fn build_module(profile: &str, args: &[&str]) -> PathBuf {
    let mut cargo = Command::new(env!("CARGO"));
    let status = cargo.args(["build", "--quiet"]).args(args).current_dir(project_root()).status().expect("cargo runs");
    assert!(status.success(), "the module does not build");
    let target = env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
    project_root().join(target).join(format!("{profile}/libredis_lock{}", env::consts::DLL_SUFFIX))
}

/// Builds one of the project's C files as a shared library in `dir`.
pub fn compile(source: &str, dir: &Path) -> PathBuf {
    let source = project_root().join(source);
    let library = dir.join(source.file_name().expect("a file")).with_extension("so");
    let status = Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(&library).arg(source).status();
    assert!(status.expect("cc runs").success());
    library
}
