//! What this node is in its cluster.

use lock_engine::Slots;

use crate::host::Context;

pub struct OwnNode {
    /// Until the cluster's first tick, a replica that has just started passes for a primary in every other way.
    pub is_replica: bool,
    pub owned: Slots,
    pub leaving: Slots,
    pub arriving: Slots,
}

/// `None` outside a cluster.
pub fn own_node(ctx: &Context) -> Option<OwnNode> {
    if !ctx.flags().is_cluster() {
        return None;
    }
    parse(&String::from_utf8_lossy(ctx.call_words(c"CLUSTER", &["NODES"]).bytes()))
}

/// From the ninth word on, a node's line has `5` or `7-9` for what it owns, `[5->-ID]` for a slot that is leaving, and
/// `[5-<-ID]` for one that is arriving.
fn parse(nodes: &str) -> Option<OwnNode> {
    let flags = |line: &'_ str| line.split(' ').nth(2).unwrap_or_default().to_owned();
    let own = nodes.lines().find(|line| flags(line).starts_with("myself"))?;
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some((first.parse().ok()?, last.parse().ok()?))
    };
    let words = own.split(' ').skip(8);
    let moving = |arrow| words.clone().filter_map(move |word| range(word.strip_prefix('[')?.split_once(arrow)?.0));
    Some(OwnNode {
        is_replica: !flags(own).contains("master"),
        owned: Slots::of_ranges(words.clone().filter_map(range))?,
        leaving: Slots::of_ranges(moving("->-"))?,
        arriving: Slots::of_ranges(moving("-<-"))?,
    })
}
