//! Reads the command line, and words what is wrong with it.

use clap::error::{ContextKind, ContextValue};
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};

use crate::args::{Action, Cli};
use crate::connection::quote;
use crate::failure::{Kind, Result};

/// Exits after `--help` and `--version`.
pub fn parse() -> Result<Cli> {
    refuse_stray_help()?;
    let matches = Cli::command().try_get_matches().map_err(|mut error| {
        if !error.use_stderr() {
            error.exit();
        }
        make_quotes_safe(&mut error);
        let text = error.render().to_string();
        Kind::Usage.because(text.trim_end().trim_start_matches("error: "))
    })?;
    let mut cli = Cli::from_arg_matches(&matches).expect("the arguments have been checked");
    let is_typed = |name| matches.value_source(name) == Some(ValueSource::CommandLine);
    if is_typed("url") && is_typed("url_file") {
        return Err(Kind::Usage.because("give --url or --url-file, not both"));
    } else if is_typed("url") {
        cli.connection.url_file = None;
    }
    Ok(cli)
}

/// clap quotes the word that it rejects.
fn make_quotes_safe(error: &mut clap::Error) {
    for kind in [ContextKind::InvalidArg, ContextKind::InvalidSubcommand, ContextKind::InvalidValue] {
        let Some(ContextValue::String(word)) = error.get(kind) else { continue };
        let safe = quote(word);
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
