//! Reads the command line, and words what is wrong with it.

use clap::Parser;
use clap::error::{ContextKind, ContextValue};

use crate::args::{Action, Cli};
use crate::failure::{Kind, Result};
use crate::output::escape;

/// Exits after `--help` and `--version`.
pub fn parse() -> Result<Cli> {
    refuse_stray_help()?;
    Cli::try_parse().map_err(|mut error| {
        if !error.use_stderr() {
            error.exit();
        }
        make_quotes_safe(&mut error);
        let text = error.render().to_string();
        Kind::Usage.because(text.trim_end().trim_start_matches("error: "))
    })
}

/// clap quotes the word that it rejects, which may be a misplaced URL with a password in it.
fn make_quotes_safe(error: &mut clap::Error) {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue] {
        let Some(ContextValue::String(word)) = error.get(kind) else { continue };
        let safe = if word.contains(":/") || word.contains('@') { "<URL>".to_owned() } else { escape(word) };
        if safe != *word {
            error.insert(kind, ContextValue::String(safe));
            error.remove(ContextKind::Suggested);
        }
    }
}

/// Help exits 0, which must not pass for a job that ran. To `redis-cli`, `-h` names the host.
fn refuse_stray_help() -> Result<()> {
    if !Cli::try_parse().is_err_and(|error| !error.use_stderr()) {
        return Ok(());
    }
    let words: Vec<_> = std::env::args_os().map(|word| word.to_string_lossy().into_owned()).collect();
    let is_value = |word: &str| !word.starts_with('-') && !<Action as clap::Subcommand>::has_subcommand(word);
    let names_host = words.windows(2).any(|pair| pair[0] == "-h" && is_value(&pair[1]));
    if names_host || words.iter().any(|word| word.starts_with("-h") && word.len() > 2) {
        return Err(Kind::Usage.because("-h asks for help, and names no host; use --url redis://HOST:PORT"));
    }
    if words.iter().any(|word| word == "--" || word.starts_with("-c") || word.starts_with("--command")) {
        return Err(Kind::Usage.because("--help, -h and --version cannot go with a command to run"));
    }
    Ok(())
}
