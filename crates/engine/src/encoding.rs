//! Format 1: the bytes of changes, in the replication stream, the AOF, the RDB and `DUMP` alike.
//!
//! A batch is the version byte, then changes. Integers are little-endian. docs/design.md lays out the fields.
//! Released formats never change: a new one takes a new version, and the old one stays readable.

use crate::bytes::Bytes;
use crate::change::Change;
use crate::fences::MAX_FENCE;
use crate::lock::Lock;
use crate::place::{Fence, Lease, Limit, Place, Terms, Tie};
use crate::settings::{MAX_ENTRIES, MAX_ENTRY_BYTES, MAX_OWNER_BYTES, MAX_TEXT_BYTES};
use crate::time::Micros;

pub const VERSION: u8 = 1;

/// Sums of a few such times fit every integer type that they meet.
const MAX_TIME: Micros = 1 << 60;

const PUT_PLAIN: u8 = 1;
const PUT: u8 = 2;
const UPDATE: u8 = 3;
const ADD_ENTRY: u8 = 4;
const REMOVE_ENTRY: u8 = 5;
const RELEASE: u8 = 6;
const SWEEP: u8 = 7;
const BREAK: u8 = 8;
const DRAIN: u8 = 9;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("format version {0} is unknown to this version of redis-lock")]
    Version(u64),
    #[error("the data ends too soon")]
    Truncated,
    #[error("bad {0}")]
    Field(&'static str),
}

/// Adds a change to a batch, which may be empty.
pub fn append(batch: &mut Vec<u8>, change: &Change) {
    if batch.is_empty() {
        batch.push(VERSION);
    }
    let mut out = Writer(batch);
    match change {
        Change::Put(place) => out.place(place),
        Change::Update { serial, lease } => out
            .byte(UPDATE)
            .number(*serial)
            .number(lease.fence)
            .number(lease.deadline)
            .limit(lease.limit)
            .tie(lease.tie),
        Change::AddEntry { serial, name } => out.byte(ADD_ENTRY).number(*serial).text(name),
        Change::RemoveEntry { serial, name } => out.byte(REMOVE_ENTRY).number(*serial).text(name),
        Change::Release { serial, time } => out.byte(RELEASE).number(*serial).number(*time),
        Change::Sweep { time } => out.byte(SWEEP).number(*time),
        Change::Break { fence, time, reason } => out.byte(BREAK).optional(*fence).number(*time).text(reason),
        Change::Drain { fence, reason } => out.byte(DRAIN).optional(*fence).text(reason),
    };
}

/// Begins a batch with the change that puts `place`.
#[inline(always)]
pub(crate) fn put(batch: &mut Vec<u8>, place: &Place) {
    Writer(batch).byte(VERSION).place(place);
}

/// A lock as it is stored: one batch a place, so that none is large.
pub fn snapshot(lock: &Lock, mut emit: impl FnMut(&[u8])) {
    let mut batch = Vec::new();
    for place in lock.places() {
        batch.clear();
        put(&mut batch, place);
        emit(&batch);
    }
}

/// Adds one batch of a snapshot to `lock`.
pub fn load_place(lock: &mut Lock, batch: &[u8]) -> Result<(), Malformed> {
    let Ok([Change::Put(place)]) = <[Change; 1]>::try_from(decode(batch)?) else {
        return Err(Malformed::Field("place"));
    };
    if lock.by_owner(&place.owner).or(lock.by_serial(place.serial())).or(lock.by_fence(place.fence)).is_some() {
        return Err(Malformed::Field("place: its owner or fence occurs twice"));
    }
    lock.insert(place);
    Ok(())
}

pub fn decode(batch: &[u8]) -> Result<Vec<Change>, Malformed> {
    let mut input = Reader(batch);
    match input.byte()? {
        VERSION => {}
        other => return Err(Malformed::Version(other.into())),
    }
    let mut changes = Vec::with_capacity(1);
    while !input.0.is_empty() {
        changes.push(input.change()?);
    }
    Ok(changes)
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    #[inline(always)]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.raw(&[byte])
    }

    #[inline(always)]
    fn count(&mut self, count: usize) -> &mut Self {
        self.raw(&(count as u16).to_le_bytes())
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.raw(&number.to_le_bytes())
    }

    fn optional(&mut self, number: Option<u64>) -> &mut Self {
        self.number(number.unwrap_or(0))
    }

    fn limit(&mut self, limit: Limit) -> &mut Self {
        self.raw(&limit.0.to_le_bytes())
    }

    #[inline(always)]
    fn text(&mut self, text: &[u8]) -> &mut Self {
        self.count(text.len()).raw(text)
    }

    fn tie(&mut self, tie: Tie) -> &mut Self {
        match tie {
            Tie::None => self.byte(0),
            Tie::Alive(ttl) => self.byte(1).number(ttl),
            Tie::Dropped => self.byte(2),
        }
    }

    #[inline(always)]
    fn place(&mut self, place: &Place) -> &mut Self {
        self.byte(if place.terms.is_some() { PUT } else { PUT_PLAIN });
        self.raw([place.fence, place.granted, place.deadline].map(u64::to_le_bytes).as_flattened()).text(&place.owner);
        let Some(terms) = &place.terms else { return self };
        self.limit(terms.limit).tie(terms.tie).optional(terms.serial).number(terms.min_end).optional(terms.cap);
        self.byte(terms.vacated.into()).byte(terms.drain.is_some().into());
        if let Some(reason) = &terms.drain {
            self.text(reason);
        }
        self.text(&terms.meta).count(terms.entries.len());
        terms.entries.iter().fold(self, |out, name| out.text(name))
    }
}

struct Reader<'a>(&'a [u8]);

fn ensure<T>(value: T, valid: bool, field: &'static str) -> Result<T, Malformed> {
    valid.then_some(value).ok_or(Malformed::Field(field))
}

impl Reader<'_> {
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    fn byte(&mut self) -> Result<u8, Malformed> {
        Ok(self.array::<1>()?[0])
    }

    fn flag(&mut self) -> Result<bool, Malformed> {
        let byte = self.byte()?;
        ensure(byte == 1, byte <= 1, "flag")
    }

    fn count(&mut self, max: usize) -> Result<usize, Malformed> {
        let count = u16::from_le_bytes(self.array()?).into();
        ensure(count, count <= max, "length")
    }

    fn time(&mut self) -> Result<Micros, Malformed> {
        let time = u64::from_le_bytes(self.array()?);
        ensure(time, time <= MAX_TIME, "time")
    }

    fn optional_fence(&mut self) -> Result<Option<Fence>, Malformed> {
        let fence = u64::from_le_bytes(self.array()?);
        ensure((fence != 0).then_some(fence), fence <= MAX_FENCE, "fence")
    }

    fn fence(&mut self) -> Result<Fence, Malformed> {
        self.optional_fence()?.ok_or(Malformed::Field("fence"))
    }

    fn limit(&mut self) -> Result<Limit, Malformed> {
        let limit = u32::from_le_bytes(self.array()?);
        ensure(Limit(limit), limit != 0, "limit")
    }

    fn text(&mut self, max: usize) -> Result<Bytes, Malformed> {
        let length = self.count(max)?;
        Ok(self.0.split_off(..length).ok_or(Malformed::Truncated)?.into())
    }

    fn tie(&mut self) -> Result<Tie, Malformed> {
        match self.byte()? {
            0 => Ok(Tie::None),
            1 => Ok(Tie::Alive(self.time()?)),
            2 => Ok(Tie::Dropped),
            _ => Err(Malformed::Field("tie")),
        }
    }

    fn change(&mut self) -> Result<Change, Malformed> {
        Ok(match self.byte()? {
            PUT_PLAIN => Change::Put(self.place()?),
            PUT => {
                let place = self.place()?;
                Change::Put(Place { terms: Some(Box::new(self.terms()?)), ..place })
            }
            UPDATE => Change::Update { serial: self.fence()?, lease: self.lease()? },
            ADD_ENTRY => Change::AddEntry { serial: self.fence()?, name: self.text(MAX_ENTRY_BYTES)? },
            REMOVE_ENTRY => Change::RemoveEntry { serial: self.fence()?, name: self.text(MAX_ENTRY_BYTES)? },
            RELEASE => Change::Release { serial: self.fence()?, time: self.time()? },
            SWEEP => Change::Sweep { time: self.time()? },
            BREAK => {
                Change::Break { fence: self.optional_fence()?, time: self.time()?, reason: self.text(MAX_TEXT_BYTES)? }
            }
            DRAIN => Change::Drain { fence: self.optional_fence()?, reason: self.text(MAX_TEXT_BYTES)? },
            _ => return Err(Malformed::Field("kind of change")),
        })
    }

    fn lease(&mut self) -> Result<Lease, Malformed> {
        Ok(Lease { fence: self.fence()?, deadline: self.time()?, limit: self.limit()?, tie: self.tie()?, client: None })
    }

    fn place(&mut self) -> Result<Place, Malformed> {
        let (fence, granted, deadline) = (self.fence()?, self.time()?, self.time()?);
        let owner = self.text(MAX_OWNER_BYTES)?;
        let named = !owner.is_empty();
        ensure(Place { owner, fence, granted, deadline, client: None, terms: None }, named, "owner")
    }

    fn terms(&mut self) -> Result<Terms, Malformed> {
        let terms = Terms {
            limit: self.limit()?,
            tie: self.tie()?,
            serial: self.optional_fence()?,
            min_end: self.time()?,
            cap: Some(self.time()?).filter(|&cap| cap != 0),
            vacated: self.flag()?,
            drain: if self.flag()? { Some(Box::new(self.text(MAX_TEXT_BYTES)?)) } else { None },
            meta: self.text(MAX_TEXT_BYTES)?,
            entries: (0..self.count(MAX_ENTRIES)?).map(|_| self.text(MAX_ENTRY_BYTES)).collect::<Result<_, _>>()?,
        };
        // Without a cap, a tie could carry a hold past the end that `RESTORE` has vetted.
        let tie_fits = terms.tie == Tie::None || (terms.cap.is_some() && !terms.vacated);
        let sorted = terms.entries.is_sorted_by(|a, b| a < b);
        ensure((), tie_fits, "tie: only a hold with MAXHOLD has one")?;
        ensure(terms, sorted, "order of entries")
    }
}
