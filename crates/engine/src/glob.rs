//! Patterns in the dialect of `KEYS` and `SCAN`, which the module API does not export: `*`, `?`, `[^a-z]` and `\`.

pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // Going back to the last star is enough, and keeps the cost to pattern length times text length.
    let mut star: Option<(&[u8], &[u8])> = None;
    while let [byte, rest @ ..] = text {
        if let [b'*', after @ ..] = pattern {
            (pattern, star) = (after, Some((after, rest)));
        } else if let Some(after) = match_one(pattern, *byte) {
            (pattern, text) = (after, rest);
        } else if let Some((after, later)) = star {
            (pattern, text, star) = (after, later, later.get(1..).map(|next| (after, next)));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The rest of the pattern, if its first element matches `byte`.
fn match_one(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    let (matched, rest) = match pattern {
        [] => return None,
        [b'?', rest @ ..] => (true, rest),
        [b'[', b'^', class @ ..] => {
            let (found, rest) = match_class(class, byte);
            (!found, rest)
        }
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte, rest),
    };
    matched.then_some(rest)
}

fn match_class(mut class: &[u8], byte: u8) -> (bool, &[u8]) {
    let mut found = false;
    loop {
        let (from, to, rest) = match class {
            [] => return (found, class),
            [b']', rest @ ..] => return (found, rest),
            [b'\\', literal, rest @ ..] => (literal, literal, rest),
            [from, b'-', to, rest @ ..] => (from.min(to), from.max(to), rest),
            [literal, rest @ ..] => (literal, literal, rest),
        };
        found |= (*from..=*to).contains(&byte);
        class = rest;
    }
}
