//! One owner's hold on one lock. `MINHOLD` can keep a hold that its owner no longer has: it is then vacated.

use std::num::NonZeroU64;
use std::sync::Arc;

use crate::bytes::Bytes;
use crate::fences::Fence;
use crate::time::Micros;

/// The fence that a hold was granted with. It names the hold for life, and orders holds by age.
pub type Serial = u64;

/// The server's id for a connection.
pub type ClientId = NonZeroU64;

/// The most weight, its own included, that a hold tolerates in its lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit(pub u32);

impl Limit {
    pub const EXCLUSIVE: Self = Self(1);
    pub const SHARED: Self = Self(u32::MAX);

    /// `None` for shared.
    pub fn number(self) -> Option<u32> {
        (self != Self::SHARED).then_some(self.0)
    }

    pub fn tolerates(self, weight: u64) -> bool {
        self == Self::SHARED || weight <= self.0.into()
    }
}

/// How a hold depends on a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    None,
    /// Live up to the cap; once the connection is gone, for this long.
    Open(Micros),
    /// The connection went, and nothing has renewed the hold since.
    Orphaned,
}

/// The part of a hold that renewal, conversion and a lost connection alter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub fence: Fence,
    pub limit: Limit,
    pub deadline: Micros,
    pub binding: Binding,
    /// Known to this server only, and never encoded.
    pub client: Option<ClientId>,
}

/// An operator's `LOCK.BREAK`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Order {
    pub reason: Bytes,
    /// Who gave it. Known to this server only, and never encoded.
    pub by: Bytes,
}

impl Order {
    pub fn because(reason: Bytes) -> Self {
        Self { reason, by: Bytes::EMPTY }
    }
}

/// Sorted.
pub type Seats = Arc<[u32]>;

/// What a plain mutex does without, kept apart so that such a lock fits one 80-byte allocation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Terms {
    pub limit: Limit,
    pub weight: u32,
    /// As many as its weight.
    pub seats: Option<Seats>,
    pub binding: Binding,
    /// Set once tightening has replaced the first fence.
    pub serial: Option<Serial>,
    /// `MINHOLD`'s end, or 0.
    pub min_end: Micros,
    /// `MAXHOLD`'s end.
    pub cap: Option<Micros>,
    /// Its owner has released it or let it lapse, and only `MINHOLD` keeps it.
    pub vacated: bool,
    pub drain: Option<Arc<Order>>,
    pub meta: Bytes,
    /// Sorted. Empty stands for the empty name alone.
    pub entries: Vec<Bytes>,
    /// Optional fields that this version does not know, by rising tag. They are stored and passed on as they came.
    pub unknown: Vec<(u8, Bytes)>,
}

impl Terms {
    pub const PLAIN: Self = Self {
        limit: Limit::EXCLUSIVE,
        weight: 1,
        seats: None,
        binding: Binding::None,
        serial: None,
        min_end: 0,
        cap: None,
        vacated: false,
        drain: None,
        meta: Bytes::EMPTY,
        entries: Vec::new(),
        unknown: Vec::new(),
    };
}

static PLAIN: Terms = Terms::PLAIN;
static UNNAMED_ENTRY: [Bytes; 1] = [Bytes::EMPTY];

#[derive(Clone, Debug)]
pub struct Hold {
    pub(crate) owner: Bytes,
    pub(crate) fence: Fence,
    pub(crate) granted: Micros,
    pub(crate) deadline: Micros,
    pub(crate) client: Option<ClientId>,
    pub(crate) terms: Option<Box<Terms>>,
}

impl Hold {
    pub(crate) fn terms(&self) -> &Terms {
        self.terms.as_deref().unwrap_or(&PLAIN)
    }

    pub(crate) fn terms_mut(&mut self) -> &mut Terms {
        self.terms.get_or_insert_with(|| Box::new(Terms::PLAIN))
    }

    pub(crate) fn serial(&self) -> Serial {
        self.terms().serial.unwrap_or(self.fence)
    }

    pub(crate) fn weight(&self) -> u64 {
        self.terms().weight.into()
    }

    pub(crate) fn seats(&self) -> &[u32] {
        self.terms().seats.as_deref().unwrap_or_default()
    }

    pub(crate) fn lease(&self) -> Lease {
        let Terms { limit, binding, .. } = *self.terms();
        Lease { fence: self.fence, limit, deadline: self.deadline, binding, client: self.client }
    }

    pub(crate) fn set_lease(&mut self, lease: Lease) {
        if lease.fence != self.fence {
            self.terms_mut().serial = Some(self.serial());
        }
        if (lease.limit, lease.binding) != (self.terms().limit, self.terms().binding) {
            let terms = self.terms_mut();
            (terms.limit, terms.binding) = (lease.limit, lease.binding);
        }
        (self.fence, self.deadline, self.client) = (lease.fence, lease.deadline, lease.client);
    }

    pub(crate) fn is_held(&self) -> bool {
        !self.terms().vacated
    }

    pub(crate) fn is_bound(&self) -> bool {
        matches!(self.terms().binding, Binding::Open(_))
    }

    /// The connection that keeps it alive, if that is one of this server's.
    pub(crate) fn connection(&self) -> Option<ClientId> {
        self.client.filter(|_| self.is_bound())
    }

    /// Its lease once its connection has gone at `gone`.
    pub(crate) fn orphaned(&self, gone: Micros) -> Lease {
        Lease { deadline: self.end_if_gone(gone), binding: Binding::Orphaned, ..self.lease() }
    }

    /// Whether it is the hold that a command's `FENCE` names. Without that option, any hold is.
    pub fn has_fence(&self, fence: Option<Fence>) -> bool {
        fence.is_none_or(|fence| fence == self.fence)
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.terms().drain.is_some()
    }

    /// The deadline moved out to `time`, as far as the cap allows.
    pub(crate) fn extended(&self, time: Micros) -> Micros {
        self.deadline.max(self.terms().cap.map_or(time, |cap| time.min(cap)))
    }

    /// When the hold ends if its connection goes at `gone`.
    pub(crate) fn end_if_gone(&self, gone: Micros) -> Micros {
        match self.terms().binding {
            Binding::Open(ttl) => self.extended(gone + ttl),
            Binding::None | Binding::Orphaned => self.deadline,
        }
    }

    /// When time alone next alters the hold: it lapses, or ends if it is vacated.
    pub(crate) fn next_lapse(&self) -> Micros {
        match *self.terms() {
            Terms { vacated: true, min_end, .. } => min_end,
            Terms { binding: Binding::Open(_), cap: Some(cap), .. } => cap.max(self.deadline),
            _ => self.deadline,
        }
    }

    /// The earliest that time alone could make it stop counting against the limit.
    pub(crate) fn counts_until(&self, wall: Micros) -> Micros {
        self.terms().min_end.max(if self.is_held() { self.end_if_gone(wall) } else { 0 })
    }

    pub(crate) fn end(&self) -> Micros {
        self.next_lapse().max(self.terms().min_end)
    }

    pub(crate) fn entries(&self) -> &[Bytes] {
        let named = &self.terms().entries;
        if named.is_empty() { &UNNAMED_ENTRY } else { named }
    }

    pub(crate) fn has_entry(&self, name: &Bytes) -> bool {
        self.entries().binary_search(name).is_ok()
    }

    pub(crate) fn add_entry(&mut self, name: Bytes) {
        if let Err(position) = self.entries().binary_search(&name) {
            let entries = &mut self.terms_mut().entries;
            if entries.is_empty() {
                entries.push(Bytes::EMPTY);
            }
            entries.insert(position, name);
        }
    }

    pub(crate) fn remove_entry(&mut self, name: &Bytes) {
        if let Ok(position) = self.terms().entries.binary_search(name) {
            let entries = &mut self.terms_mut().entries;
            entries.remove(position);
            entries.shrink_to(2 * entries.len());
        }
    }

    pub(crate) fn heap_size(&self) -> usize {
        let text = |bytes: &Bytes| size_of::<Bytes>() + bytes.heap_size();
        let terms = self.terms.as_deref().map_or(0, |terms| {
            let reason = terms.drain.as_deref().map(|order| &order.reason);
            let texts = terms.entries.iter().chain(reason).chain(terms.unknown.iter().map(|(_, value)| value));
            size_of::<Terms>() + size_of_val(self.seats()) + terms.meta.heap_size() + texts.map(text).sum::<usize>()
        });
        self.owner.heap_size() + terms
    }
}
