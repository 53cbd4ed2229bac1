//! Takes a `--url` with a password off the command line, which `ps` shows to every user.
//!
//! The program starts again in the same process, with that URL in a variable that it gives to none of its children.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::connection::Connection;
use crate::failure::Result;
use crate::inherited;

pub const VARIABLE: &str = "REDIS_LOCK_HIDDEN_URL";

const STAND_IN: &str = "(hidden)";

/// Returns only if the command line shows no password.
pub fn hide(connection: &mut Connection) -> Result<()> {
    let typed: Vec<_> = env::args_os().collect();
    let shown = without_passwords(&typed);
    if shown != typed {
        let mut again = Command::new(env::current_exe()?);
        again.arg0(&shown[0]).args(&shown[1..]).env(VARIABLE, &connection.url);
        return Err(inherited::pass_on(&mut again).exec().into());
    }
    if let (STAND_IN, Ok(url)) = (connection.url.as_str(), env::var(VARIABLE)) {
        connection.url = url;
    }
    Ok(())
}

/// What follows `--` is the job's own.
fn without_passwords(words: &[OsString]) -> Vec<OsString> {
    let (mut shown, mut is_url) = (words.to_vec(), false);
    for word in shown.iter_mut().skip(1).take_while(|word| *word != "--") {
        let text = word.to_string_lossy().into_owned();
        let parts = if is_url { Some(("", text.as_str())) } else { split_option(&text) };
        is_url = parts.is_some_and(|(option, url)| !option.is_empty() && !option.ends_with('=') && url.is_empty());
        if let Some((option, _)) = parts.filter(|(_, url)| url.contains('@') || url.contains("pass=")) {
            *word = format!("{option}{STAND_IN}").into();
        }
    }
    shown
}

/// If the word begins with the option for the URL: that option, and the value that is joined to it.
fn split_option(word: &str) -> Option<(&str, &str)> {
    // Short switches of `run` may come before it, as in `-nu URL`.
    let after_switches = word.strip_prefix('-')?.trim_start_matches(['n', 's', 'x', 'e']);
    let rest = match word {
        "--url" => "",
        _ => word.strip_prefix("--url=").or(after_switches.strip_prefix('u'))?,
    };
    Some(word.split_at(word.len() - rest.len()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_hidden_and_nothing_else() {
        for (typed, shown) in [
            ("--url :p@h -u :p@h --url=:p@h -u:p@h", "--url (hidden) -u (hidden) --url=(hidden) -u(hidden)"),
            ("-nu :p@h -u=:p@h -u unix:///s?pass=p", "-nu (hidden) -u(hidden) -u (hidden)"),
            ("--url h a@b --url-file a@b -cu@b -- x -u :p@h", "--url h a@b --url-file a@b -cu@b -- x -u :p@h"),
        ] {
            let words = |text| Vec::from_iter(format!("redis-lock {text}").split(' ').map(OsString::from));
            assert_eq!(without_passwords(&words(typed)), words(shown));
        }
    }
}
