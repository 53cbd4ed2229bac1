//! Runs every `redis` block of the docs on a server of its own, and compares the replies.

use std::collections::BTreeMap;
use std::fs;

use testkit::{Client, Server, project_root};

/// How far a number marked `~` may be off: enough for a busy machine, and less than any `ttl` in the examples.
const SLACK: i64 = 15_000;

struct Example {
    clients: BTreeMap<String, Client>,
    /// The real fences, clock readings and made-up owners, by what the page has for them.
    stand_ins: BTreeMap<String, String>,
    server: Server,
}

fn tokens(text: &str) -> Vec<&str> {
    let pieces = text.split_inclusive(['[', ']', '{', '}', ',', ':', ' ', '=']);
    pieces
        .flat_map(|piece| <[_; 2]>::from(piece.split_at(piece.trim_end_matches([']', '}', ',', ' ']).len())))
        .collect()
}

fn varies(token: &str) -> bool {
    let is_uuid = token.len() == 38 && token.matches('-').count() == 4;
    is_uuid || token.parse::<i64>().is_ok_and(|number| number > 1_000_000_000_000)
}

impl Example {
    fn run(&mut self, step: &str) {
        let (head, rest) = step.split_once(' ').unwrap();
        let (name, direction) = head.split_at(head.len() - 1);
        let client = self.clients.entry(name.into()).or_insert_with(|| self.server.resp3_client());
        let expected = if direction == "<" {
            rest
        } else {
            let (command, expected) = rest.split_once('\n').unwrap();
            let words = command.split(' ').map(|word| {
                let stand_in = self.stand_ins.get(word).or(self.stand_ins.get(&format!("{word:?}")));
                stand_in.map_or(word, |real| real.trim_matches('"'))
            });
            let command = words.collect::<Vec<_>>().join(" ");
            if expected == "(waits)" {
                return client.block_on(command);
            }
            client.send(command);
            expected
        };
        let (expected, real) =
            (expected.split_whitespace().collect::<Vec<_>>().join(" "), format!("{:?}", client.read()));
        let (wanted, got) = (tokens(&expected), tokens(&real));
        let same = wanted.len() == got.len() && wanted.iter().zip(got).all(|(wanted, got)| self.matches(wanted, got));
        assert!(same, "{step}\nbut the server says\n{real}");
    }

    fn matches(&mut self, wanted: &str, got: &str) -> bool {
        if let Some(about) = wanted.strip_prefix('~') {
            got.parse::<i64>().is_ok_and(|number| (number - about.parse::<i64>().unwrap()).abs() < SLACK)
        } else if wanted.starts_with("515") {
            // A client's port.
            got.trim_end_matches('"').parse::<u16>().is_ok()
        } else if varies(wanted) && !self.stand_ins.contains_key(wanted) {
            let new = !self.stand_ins.values().any(|known| known == got);
            self.stand_ins.insert(wanted.into(), got.into());
            new && got.len() == wanted.len()
        } else {
            self.stand_ins.get(wanted).map_or(wanted, String::as_str) == got
        }
    }
}

/// Returns the commands that were sent.
fn run_page(path: &str) -> String {
    let page = fs::read_to_string(project_root().join(path)).unwrap();
    let blocks: Vec<_> = page.split("```redis\n").skip(1).map(|rest| rest.split("\n```").next().unwrap()).collect();
    for block in &blocks {
        let mut steps: Vec<String> = Vec::new();
        for line in block.lines() {
            match steps.last_mut() {
                Some(step) if !line.split(' ').next().unwrap().ends_with(['>', '<']) => *step += &format!("\n{line}"),
                _ => steps.push(line.into()),
            }
        }
        let mut example = Example { clients: BTreeMap::new(), stand_ins: BTreeMap::new(), server: Server::start() };
        steps.iter().for_each(|step| example.run(step));
    }
    blocks.join("\n")
}

#[test]
fn the_reference_has_a_true_example_of_every_command() {
    let examples = run_page("docs/commands.md");
    let commands = Server::start().client().call("COMMAND LIST FILTERBY MODULE lock");
    let public: Vec<_> = commands.items().iter().map(|name| name.text().to_uppercase()).collect();
    assert!(public.len() >= 15, "{public:?}");
    for name in public.iter().filter(|name| !name.starts_with("LOCK._")) {
        assert!([" ", "\n"].iter().any(|end| examples.contains(&format!("> {name}{end}"))), "{name} has no example");
    }
}

#[test]
fn the_readme_gets_a_lock_taken() {
    assert!(run_page("README.md").contains("> LOCK.ACQUIRE "));
}
