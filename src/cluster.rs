//! What this node is in its cluster, and its messages to the other nodes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lock_engine::Slots;
use lock_engine::safety::{ClusterView, Shard};

use crate::host::{self, Context};
use crate::state;

/// The cluster has been up, as this node sees it, since it started.
static HAS_JOINED: AtomicBool = AtomicBool::new(false);

pub struct OwnNode {
    /// Until the cluster's first tick, a replica that has just started passes for a primary in every other way.
    pub is_replica: bool,
    pub view: ClusterView,
}

/// `None` outside a cluster.
pub fn own_node(ctx: &Context) -> Option<OwnNode> {
    if !ctx.flags().is_cluster() {
        return None;
    }
    parse(&String::from_utf8_lossy(ctx.call_words(c"CLUSTER", &["NODES"]).whole()?.text()?))
}

/// A node's line has its id, its address, its flags, its primary's id, two times, its epoch and the state of its link. Then
/// come `5` or `7-9` for what it owns, `[5->-ID]` for a slot that is leaving, and `[5-<-ID]` for one that is arriving.
fn parse(nodes: &str) -> Option<OwnNode> {
    let lines: Vec<Vec<_>> =
        nodes.lines().map(|line| line.split(' ').collect()).filter(|it: &Vec<_>| it.len() >= 8).collect();
    let own = lines.iter().find(|words| words[2].starts_with("myself"))?;
    let range = |word: &str| {
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        Some((first.parse().ok()?, last.parse().ok()?))
    };
    let ranges = |words: &[&str]| words[8..].iter().filter_map(|word| range(word)).collect::<Vec<_>>();
    let moving = |arrow| own[8..].iter().filter_map(move |word| range(word.strip_prefix('[')?.split_once(arrow)?.0));
    let shard = |words: &Vec<&str>| {
        let shard =
            Shard { id: words[0].as_bytes().try_into().ok()?, epoch: words[6].parse().ok()?, ranges: ranges(words) };
        (words[0] != own[0] && words[2].contains("master") && !shard.ranges.is_empty()).then_some(shard)
    };
    let view = ClusterView {
        owned: Slots::of_ranges(ranges(own))?,
        leaving: Slots::of_ranges(moving("->-"))?,
        arriving: Slots::of_ranges(moving("-<-"))?,
        shard_size: 1 + lines.iter().filter(|words| words[3] == own[0]).count(),
        others: lines.iter().filter_map(shard).collect(),
    };
    Some(OwnNode { is_replica: !own[2].contains("master"), view })
}

/// A few times a second.
pub fn tick(ctx: &Context) {
    if !ctx.flags().is_cluster() || !state::ask(|engine| engine.poll_view(host::monotonic_micros())) {
        return;
    }
    let Some(OwnNode { is_replica: false, view }) = own_node(ctx) else { return };
    let has_keys = |slot: u16| {
        ctx.call_words(c"CLUSTER", &["COUNTKEYSINSLOT", &slot.to_string()]).whole().and_then(|it| it.number())
            != Some(0)
    };
    let letters = state::with_engine(|engine, now| engine.handle_view(&view, has_keys, now)).unwrap_or_default();
    for (to, message) in letters {
        if to.is_some() || has_joined(ctx) {
            ctx.send_to_cluster(to.as_ref(), &message);
        }
    }
}

/// A primary that restarts after a failover claims its old slots at first. Its grace must not stop their new primary.
fn has_joined(ctx: &Context) -> bool {
    if !HAS_JOINED.load(Relaxed) {
        let info = ctx.call_words(c"CLUSTER", &["INFO"]);
        HAS_JOINED.store(String::from_utf8_lossy(info.bytes()).contains("cluster_state:ok"), Relaxed);
    }
    HAS_JOINED.load(Relaxed)
}
