//! The bytes of changes, in the replication stream, the AOF, the RDB and `DUMP` alike.
//!
//! A batch is the version byte, then changes. Integers are little-endian. docs/formats.md lays out the fields.
//! Format 2 is format 1 with one more kind of change: a hold with tagged optional fields. A batch without one is written
//! as format 1, so that older versions can read it. Released formats never change.

use std::sync::Arc;

use super::change::Change;
use super::hold::{Binding, Hold, Lease, Limit, Order, Terms};
use super::lock::Lock;
use crate::bytes::Bytes;
use crate::fences::{Fence, MAX_FENCE};
use crate::settings::{MAX_ENTRIES, MAX_ENTRY_BYTES, MAX_OWNER_BYTES, MAX_SEATS, MAX_TEXT_BYTES};
use crate::time::Micros;

pub const VERSION: u8 = 1;
const VERSION_WITH_FIELDS: u8 = 2;

const MAX_FIELD_BYTES: usize = 4 * MAX_SEATS as usize;

const WEIGHT_TAG: u8 = 1;
const SEATS_TAG: u8 = 2;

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
const PUT_WITH_FIELDS: u8 = 10;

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
        Change::Put(hold) => out.hold(hold),
        Change::Update { serial, lease } => out
            .byte(UPDATE)
            .number(*serial)
            .number(lease.fence)
            .number(lease.deadline)
            .limit(lease.limit)
            .binding(lease.binding),
        Change::AddEntry { serial, name } => out.byte(ADD_ENTRY).number(*serial).text(name),
        Change::RemoveEntry { serial, name } => out.byte(REMOVE_ENTRY).number(*serial).text(name),
        Change::Release { serial, time } => out.byte(RELEASE).number(*serial).number(*time),
        Change::Sweep { time } => out.byte(SWEEP).number(*time),
        Change::Break { fence, time, order } => out.byte(BREAK).optional(*fence).number(*time).text(&order.reason),
        Change::Drain { fence, order } => out.byte(DRAIN).optional(*fence).text(&order.reason),
    };
}

/// Begins a batch with the change that puts `hold`.
#[inline(always)]
pub(crate) fn put(batch: &mut Vec<u8>, hold: &Hold) {
    Writer(batch).byte(VERSION).hold(hold);
}

/// A lock as it is stored: one batch a hold, so that none is large.
pub fn snapshot(lock: &Lock, mut emit: impl FnMut(&[u8])) {
    let mut batch = Vec::new();
    for hold in lock.holds() {
        batch.clear();
        put(&mut batch, hold);
        emit(&batch);
    }
}

/// One batch that makes the lock out of an empty one.
pub fn whole(lock: &Lock) -> Vec<u8> {
    let mut batch = vec![VERSION];
    lock.holds().fold(&mut Writer(&mut batch), Writer::hold);
    batch
}

/// One batch that turns any lock into this one.
pub fn replacement(lock: &Lock) -> Vec<u8> {
    let mut batch = Vec::new();
    append(&mut batch, &Change::Break { fence: None, time: 0, order: Order::default() });
    lock.holds().fold(&mut Writer(&mut batch), Writer::hold);
    batch
}

/// Tells a replica, or the AOF's reader, that the next deletion of the key is an eviction, which ends no hold. It is a
/// sweep of what had lapsed in 1970, so it alters nothing in any version.
pub const BEFORE_EVICTION: &[u8] = &[VERSION, SWEEP, 0, 0, 0, 0, 0, 0, 0, 0];

/// Adds one batch of a snapshot to `lock`.
pub fn load_hold(lock: &mut Lock, batch: &[u8]) -> Result<(), Malformed> {
    let Ok([Change::Put(hold)]) = <[Change; 1]>::try_from(decode(batch)?) else {
        return Err(Malformed::Field("hold"));
    };
    if lock.by_owner(&hold.owner).or(lock.by_serial(hold.serial())).or(lock.by_fence(hold.fence)).is_some() {
        return Err(Malformed::Field("hold: its owner or fence occurs twice"));
    }
    lock.insert(hold);
    Ok(())
}

pub fn decode(batch: &[u8]) -> Result<Vec<Change>, Malformed> {
    let mut input = Reader(batch);
    let version = input.byte()?;
    if !matches!(version, VERSION | VERSION_WITH_FIELDS) {
        return Err(Malformed::Version(version.into()));
    }
    let mut changes = Vec::with_capacity(1);
    while !input.0.is_empty() {
        changes.push(input.change()?);
    }
    let has_fields = changes.iter().any(|change| matches!(change, Change::Put(hold) if has_fields(hold.terms())));
    ensure(changes, has_fields == (version == VERSION_WITH_FIELDS), "version: it is 2 exactly when a hold has fields")
}

fn has_fields(terms: &Terms) -> bool {
    terms.weight > 1 || terms.seats.is_some() || !terms.unknown.is_empty()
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
        self.0.push(byte);
        self
    }

    #[inline(always)]
    fn count(&mut self, count: usize) -> &mut Self {
        let [low, high] = (count as u16).to_le_bytes();
        self.byte(low).byte(high)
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

    fn binding(&mut self, binding: Binding) -> &mut Self {
        match binding {
            Binding::None => self.byte(0),
            Binding::Open(ttl) => self.byte(1).number(ttl),
            Binding::Orphaned => self.byte(2),
        }
    }

    #[inline(always)]
    fn hold(&mut self, hold: &Hold) -> &mut Self {
        self.byte(match &hold.terms {
            None => PUT_PLAIN,
            Some(terms) if has_fields(terms) => PUT_WITH_FIELDS,
            Some(_) => PUT,
        });
        self.raw([hold.fence, hold.granted, hold.deadline].map(u64::to_le_bytes).as_flattened()).text(&hold.owner);
        let Some(terms) = &hold.terms else { return self };
        self.terms(terms)
    }

    fn terms(&mut self, terms: &Terms) -> &mut Self {
        self.limit(terms.limit).binding(terms.binding).optional(terms.serial).number(terms.min_end).optional(terms.cap);
        self.byte(terms.vacated.into()).byte(terms.drain.is_some().into());
        if let Some(order) = &terms.drain {
            self.text(&order.reason);
        }
        self.text(&terms.meta).count(terms.entries.len());
        terms.entries.iter().fold(&mut *self, |out, name| out.text(name));
        if has_fields(terms) {
            self.0[0] = VERSION_WITH_FIELDS;
            self.count(usize::from(terms.weight > 1) + usize::from(terms.seats.is_some()) + terms.unknown.len());
            if terms.weight > 1 {
                self.byte(WEIGHT_TAG).text(&terms.weight.to_le_bytes());
            }
            if let Some(seats) = &terms.seats {
                self.byte(SEATS_TAG).count(size_of_val(&**seats));
                seats.iter().fold(&mut *self, |out, seat| out.raw(&seat.to_le_bytes()));
            }
            terms.unknown.iter().fold(&mut *self, |out, (tag, value)| out.byte(*tag).text(value));
        }
        self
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

    fn order(&mut self) -> Result<Order, Malformed> {
        self.text(MAX_TEXT_BYTES).map(Order::because)
    }

    fn binding(&mut self) -> Result<Binding, Malformed> {
        match self.byte()? {
            0 => Ok(Binding::None),
            1 => Ok(Binding::Open(self.time()?)),
            2 => Ok(Binding::Orphaned),
            _ => Err(Malformed::Field("binding")),
        }
    }

    fn change(&mut self) -> Result<Change, Malformed> {
        Ok(match self.byte()? {
            PUT_PLAIN => Change::Put(self.hold()?),
            kind @ (PUT | PUT_WITH_FIELDS) => {
                let (hold, mut terms) = (self.hold()?, self.terms()?);
                if kind == PUT_WITH_FIELDS {
                    self.fields(&mut terms)?;
                }
                Change::Put(Hold { terms: Some(Box::new(terms)), ..hold })
            }
            UPDATE => Change::Update { serial: self.fence()?, lease: self.lease()? },
            ADD_ENTRY => Change::AddEntry { serial: self.fence()?, name: self.text(MAX_ENTRY_BYTES)? },
            REMOVE_ENTRY => Change::RemoveEntry { serial: self.fence()?, name: self.text(MAX_ENTRY_BYTES)? },
            RELEASE => Change::Release { serial: self.fence()?, time: self.time()? },
            SWEEP => Change::Sweep { time: self.time()? },
            BREAK => Change::Break { fence: self.optional_fence()?, time: self.time()?, order: self.order()? },
            DRAIN => Change::Drain { fence: self.optional_fence()?, order: self.order()? },
            _ => return Err(Malformed::Field("kind of change")),
        })
    }

    fn lease(&mut self) -> Result<Lease, Malformed> {
        Ok(Lease {
            fence: self.fence()?,
            deadline: self.time()?,
            limit: self.limit()?,
            binding: self.binding()?,
            client: None,
        })
    }

    fn hold(&mut self) -> Result<Hold, Malformed> {
        let (fence, granted, deadline) = (self.fence()?, self.time()?, self.time()?);
        let owner = self.text(MAX_OWNER_BYTES)?;
        let named = !owner.is_empty();
        ensure(Hold { owner, fence, granted, deadline, client: None, terms: None }, named, "owner")
    }

    fn terms(&mut self) -> Result<Terms, Malformed> {
        let terms = Terms {
            limit: self.limit()?,
            binding: self.binding()?,
            serial: self.optional_fence()?,
            min_end: self.time()?,
            cap: Some(self.time()?).filter(|&cap| cap != 0),
            vacated: self.flag()?,
            drain: if self.flag()? { Some(Arc::new(self.order()?)) } else { None },
            meta: self.text(MAX_TEXT_BYTES)?,
            entries: (0..self.count(MAX_ENTRIES)?).map(|_| self.text(MAX_ENTRY_BYTES)).collect::<Result<_, _>>()?,
            ..Terms::PLAIN
        };
        // Without a cap, a binding could carry a hold past the end that `RESTORE` has vetted.
        let binding_fits = terms.binding == Binding::None || (terms.cap.is_some() && !terms.vacated);
        let sorted = terms.entries.is_sorted_by(|a, b| a < b);
        ensure((), binding_fits, "binding: only a hold with MAXHOLD has one")?;
        ensure(terms, sorted, "order of entries")
    }

    fn fields(&mut self, terms: &mut Terms) -> Result<(), Malformed> {
        let mut last = 0;
        for _ in 0..self.count(u8::MAX.into())? {
            let (tag, value) = (self.byte()?, self.text(MAX_FIELD_BYTES)?);
            last = ensure(tag, tag > last, "order of fields")?;
            let (numbers, rest) = value.as_chunks();
            let numbers: Arc<[u32]> = numbers.iter().copied().map(u32::from_le_bytes).collect();
            match (tag, &*numbers, rest) {
                (WEIGHT_TAG, &[weight], []) if weight > 1 => terms.weight = weight,
                (WEIGHT_TAG, ..) => return Err(Malformed::Field("weight")),
                (SEATS_TAG, &[.., last], []) if last < u32::MAX && numbers.is_sorted_by(|a, b| a < b) => {
                    terms.seats = Some(ensure(numbers.clone(), numbers.len() == terms.weight as usize, "seats")?);
                }
                (SEATS_TAG, ..) => return Err(Malformed::Field("seats")),
                _ => terms.unknown.push((tag, value)),
            }
        }
        ensure((), last != 0, "count of fields")
    }
}
