//! A lock command, as the fake reads it.

use std::collections::HashMap;

use redis::{Arg, Cmd};

const FLAGS: [&str; 7] = ["WHY", "SHARED", "SEATS", "KEEPALIVE", "LEGACY", "UPTO", "NOW"];

pub type Word = Vec<u8>;

#[derive(Clone, Default)]
pub struct Request {
    pub verb: String,
    pub keys: Vec<Word>,
    pub owner: Word,
    pub ms: i64,
    pub options: HashMap<String, Vec<Word>>,
    pub write: Vec<Word>,
}

fn text(word: Option<Word>) -> String {
    String::from_utf8_lossy(&word.unwrap_or_default()).into()
}

fn number<T: std::str::FromStr + Default>(word: Option<Word>) -> T {
    text(word).parse().unwrap_or_default()
}

impl Request {
    pub fn parse(command: &Cmd) -> Self {
        let word = |arg: Arg<&[u8]>| if let Arg::Simple(bytes) = arg { bytes.to_vec() } else { Word::new() };
        let mut words = command.args_iter().map(word).peekable();
        let name = text(words.next()).replace("LOCK.", "");
        let count = if name.starts_with('M') { number(words.next()) } else { 1 };
        let (verb, keys) = (name.trim_start_matches('M'), words.by_ref().take(count).collect());
        let mut request = Self { verb: verb.into(), keys, ..Self::default() };
        if ["RENEW", "RELEASE", "CONVERT", "EXEC"].contains(&verb) {
            request.owner = words.next().unwrap_or_default();
        }
        if ["ACQUIRE", "RENEW", "AWAIT"].contains(&verb) {
            request.ms = number(words.next());
        }
        while let option @ Some(_) = words.next_if(|word| verb != "EXEC" || word == b"FENCE") {
            let option = text(option);
            let count =
                if option == "HOLDING" { number(words.next()) } else { usize::from(!FLAGS.contains(&&*option)) };
            request.options.insert(option, words.by_ref().take(count).collect());
        }
        request.owner.extend(request.word("OWNER"));
        Self { write: words.collect(), ..request }
    }

    pub fn has(&self, option: &str) -> bool {
        self.options.contains_key(option)
    }

    pub fn word(&self, option: &str) -> Word {
        self.options.get(option).map(|words| words.concat()).unwrap_or_default()
    }

    pub fn number(&self, option: &str, otherwise: i64) -> i64 {
        if self.has(option) { number(Some(self.word(option))) } else { otherwise }
    }
}
