//! The command line itself.

use std::process::Command;

use testkit::Port;

use crate::support::{Finished, Process, call, page};

/// No server is there, so a status of 64 shows that the words were refused before any was asked.
fn offline(words: &str) -> Finished {
    let port = Port::reserve();
    call(&format!("redis://127.0.0.1:{}", port.number), words)
}

#[test]
fn bad_words_are_named() {
    for (words, message) in [
        ("", "requires a subcommand"),
        ("lisst", "list"),
        ("run job", "<CMD>"),
        ("run -- true", "<KEY>"),
        ("run job --ttl 30 -- true", "with its unit"),
        ("run job --ttl 0s -- true", "the least is 100ms"),
        ("run job --wait 9999999y -- true", "more than 100 years"),
        ("run job --shared --limit 2 -- true", "cannot be used with"),
        ("run job --limit 0 -- true", "--limit"),
        ("run job --busy-exit 256 -- true", "--busy-exit"),
        ("run job --min-hold 2m --max-hold 1m -- true", "at least --min-hold"),
        ("break job --all --fence 1", "cannot be used with"),
        ("list --timeout 0", "the least is 1ms"),
        ("list --tls-cert file", "go together"),
        ("list --tls-ca /no/such/file", "cannot read /no/such/file"),
        ("list a \x1b[2J", r"\u{1b}[2J"),
    ] {
        offline(words).fails(64, message);
    }
}

#[test]
fn durations_have_the_usual_spellings() {
    for duration in ["500ms", "1.5s", "30s", "5m", "5min", "1h30m", "2days"] {
        offline(&format!("run job --ttl {duration} -- true")).fails(69, "cannot reach");
    }
}

#[test]
fn completions_complete() {
    for shell in ["zsh", "Fish"] {
        assert!(offline(&format!("completions {shell}")).exits(0).contains("busy-exit"));
    }
    let ask = "COMP_WORDS=(redis-lock run --m); COMP_CWORD=2; $(complete -p redis-lock | grep -o '_redis[a-z_-]*') \
               redis-lock --m run; echo ${COMPREPLY[@]}";
    let script = format!("{}\n{ask}", offline("completions bash").exits(0));
    let finished = Process::start(Command::new("bash").args(["-c", &script])).finish();
    assert_eq!(finished.exits(0), "--min-hold --max-hold --meta\n");
}

#[test]
fn the_manual_has_every_option() {
    let manual = page("cli") + &page("run");
    for command in ["run", "acquire", "renew", "release", "list", "info", "break", "log", "top", "metrics", "doctor"] {
        let help = offline(&format!("{command} --help"));
        let options: Vec<_> = help.exits(0).split([' ', '\n', ',']).filter(|word| word.starts_with("--")).collect();
        assert!(options.contains(&"--url"));
        for option in options {
            assert!(manual.contains(option), "{command} {option} is not in the manual");
        }
    }
}
