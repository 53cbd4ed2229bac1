//! The records of a log or a base, and their bytes. Integers are little-endian. Released formats never change.

use twox_hash::XxHash3_64;

use super::group::GroupFacts;
use crate::fences::Fence;
use crate::time::Micros;

/// The length of the body, and its checksum.
const FRAME: usize = 8;
const ALL_DATABASES: u32 = u32::MAX;

const LOCK: u8 = 1;
const CHANGES: u8 = 2;
const GONE: u8 = 3;
const FLUSH: u8 = 4;
const SWAP: u8 = 5;
const SLOTS_LEFT: u8 = 6;
const FACTS: u8 = 7;
const COMPLETE: u8 = 8;
const STOPPED: u8 = 9;
const BASE_START: u8 = 10;
const BASE_END: u8 = 11;

/// What a server needs to know after a restart, beside its locks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Facts {
    /// A replica's journal may lack its primary's latest promises.
    pub was_replica: bool,
    /// It has had a replica, or been one, so another node may have led while it was down.
    pub has_peers: bool,
    /// The longest promise that the server may have made without a sync. A loss of power costs a grace of this length.
    pub longest_unsynced: Micros,
    /// What was left of a grace.
    pub grace_left: Micros,
    /// What was left of the wait that follows a damaged journal.
    pub damage_left: Micros,
    /// The latest deadline that an owner has ever shortened. A saved hold that ends later is no older than the journal.
    pub latest_shortened: Micros,
    pub group: GroupFacts,
}

impl Facts {
    /// The fields of their record, with the fence counter.
    pub fn encode(&self, fence: Fence) -> Vec<u8> {
        let numbers = [fence, self.longest_unsynced, self.grace_left, self.damage_left, self.latest_shortened];
        let flags = [self.was_replica, self.has_peers].map(u8::from);
        [&flags, numbers.map(u64::to_le_bytes).as_flattened(), &self.group.encode()].concat()
    }

    pub(super) fn decode(mut input: &[u8]) -> Option<(Self, Fence)> {
        let input = &mut input;
        let (was_replica, has_peers, fence) = (flag(input)?, flag(input)?, number(input)?);
        let facts = Self {
            was_replica,
            has_peers,
            longest_unsynced: number(input)?,
            grace_left: number(input)?,
            damage_left: number(input)?,
            latest_shortened: number(input)?,
            group: GroupFacts::decode(input)?,
        };
        input.is_empty().then_some((facts, fence))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Record<'a> {
    /// A batch of changes, as replicas get it. If it `is_whole`, it applies to an empty lock. `fence` is the highest in
    /// the lock afterwards, so that the counter can be found without reading the batch.
    Batch {
        db: u32,
        name: &'a [u8],
        batch: &'a [u8],
        fence: Fence,
        is_whole: bool,
    },
    Gone {
        db: u32,
        name: &'a [u8],
    },
    /// One database, or all.
    Flush(Option<u32>),
    Swap(u32, u32),
    /// The keys of these slots, first and last, have been dropped.
    SlotsLeft(u16, u16),
    /// As [`Facts::encode`] gives them, since they are far larger than any other record.
    Facts(&'a [u8]),
    /// Every lock that the base lacked has now been recorded.
    Complete,
    /// The server has shut down.
    Stopped,
    /// The first record of a base, which stands for the `through` records before the log `first_log`. `boot` names the
    /// run of the kernel, and of the files, that wrote it.
    BaseStart {
        boot: u64,
        through: u64,
        first_log: u64,
        is_complete: bool,
    },
    BaseEnd,
}

#[inline(always)]
fn checksum(number: u64, body: &[u8]) -> [u8; 4] {
    (XxHash3_64::oneshot_with_seed(number, body) as u32).to_le_bytes()
}

impl<'a> Record<'a> {
    /// Gives the parts of the body in turn.
    #[inline(always)]
    fn body(&self, mut put: impl FnMut(&[u8])) {
        match *self {
            Self::Batch { db, name, batch, fence, is_whole } => {
                put(&[if is_whole { LOCK } else { CHANGES }]);
                put(&db.to_le_bytes());
                put(&fence.to_le_bytes());
                put(&(name.len() as u32).to_le_bytes());
                put(name);
                put(batch);
            }
            Self::Gone { db, name } => {
                put(&[GONE]);
                put(&db.to_le_bytes());
                put(name);
            }
            Self::Flush(db) => {
                put(&[FLUSH]);
                put(&db.unwrap_or(ALL_DATABASES).to_le_bytes());
            }
            Self::Swap(a, b) => {
                put(&[SWAP]);
                put([a, b].map(u32::to_le_bytes).as_flattened());
            }
            Self::SlotsLeft(first, last) => {
                put(&[SLOTS_LEFT]);
                put([first, last].map(u16::to_le_bytes).as_flattened());
            }
            Self::Facts(fields) => {
                put(&[FACTS]);
                put(fields);
            }
            Self::Complete => put(&[COMPLETE]),
            Self::Stopped => put(&[STOPPED]),
            Self::BaseStart { boot, through, first_log, is_complete } => {
                put(&[BASE_START, is_complete.into()]);
                put([boot, through, first_log].map(u64::to_le_bytes).as_flattened());
            }
            Self::BaseEnd => put(&[BASE_END]),
        }
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        let mut size = FRAME;
        self.body(
            #[inline(always)]
            |part| size += part.len(),
        );
        size
    }

    /// Fills `bytes`, which are as many as its size, with the record of this number.
    #[inline(always)]
    pub fn encode(&self, number: u64, bytes: &mut [u8]) {
        let (frame, body) = bytes.split_at_mut(FRAME);
        let mut rest = &mut *body;
        self.body(
            #[inline(always)]
            |part| rest.split_off_mut(..part.len()).expect("the size is right").copy_from_slice(part),
        );
        frame[..4].copy_from_slice(&(body.len() as u32).to_le_bytes());
        frame[4..].copy_from_slice(&checksum(number, body));
    }

    /// The record that `bytes` begin with, and its size, if it is whole and has this number.
    #[inline(always)]
    pub fn decode(number: u64, bytes: &'a [u8]) -> Option<(Self, usize)> {
        let body = body_of(bytes)?;
        (bytes[4..FRAME] == checksum(number, body)).then_some(())?;
        Some((Self::parse(body)?, FRAME + body.len()))
    }

    /// For a record that [`Self::decode`] has accepted before.
    #[inline(always)]
    pub(super) fn decode_again(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(body_of(bytes)?)
    }

    #[inline(always)]
    fn parse(mut body: &'a [u8]) -> Option<Self> {
        let input = &mut body;
        let [kind] = take(input)?;
        let record = match kind {
            LOCK | CHANGES => {
                let (db, fence) = (u32::from_le_bytes(take(input)?), number(input)?);
                let length = u32::from_le_bytes(take(input)?) as usize;
                let (name, batch) = input.split_at_checked(length)?;
                return Some(Self::Batch { db, name, batch, fence, is_whole: kind == LOCK });
            }
            GONE => return Some(Self::Gone { db: u32::from_le_bytes(take(input)?), name: input }),
            FLUSH => Self::Flush(Some(u32::from_le_bytes(take(input)?)).filter(|&db| db != ALL_DATABASES)),
            SWAP => Self::Swap(u32::from_le_bytes(take(input)?), u32::from_le_bytes(take(input)?)),
            SLOTS_LEFT => Self::SlotsLeft(u16::from_le_bytes(take(input)?), u16::from_le_bytes(take(input)?)),
            FACTS => return Facts::decode(input).map(|_| Self::Facts(input)),
            COMPLETE => Self::Complete,
            STOPPED => Self::Stopped,
            BASE_START => Self::BaseStart {
                is_complete: flag(input)?,
                boot: u64::from_le_bytes(take(input)?),
                through: number(input)?,
                first_log: number(input)?,
            },
            BASE_END => Self::BaseEnd,
            _ => return None,
        };
        input.is_empty().then_some(record)
    }
}

#[inline(always)]
fn body_of(mut bytes: &[u8]) -> Option<&[u8]> {
    let [a, b, c, d, ..] = take::<FRAME>(&mut bytes)?;
    bytes.get(..u32::from_le_bytes([a, b, c, d]) as usize)
}

#[inline(always)]
fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (first, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*first)
}

/// Sums of a few such numbers cannot overflow.
#[inline(always)]
fn number(input: &mut &[u8]) -> Option<u64> {
    take(input).map(u64::from_le_bytes).filter(|&number| number <= 1 << 60)
}

fn flag(input: &mut &[u8]) -> Option<bool> {
    take(input).filter(|&[byte]| byte <= 1).map(|[byte]| byte == 1)
}
