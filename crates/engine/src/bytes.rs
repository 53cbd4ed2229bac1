//! Byte strings that cost no allocation while they are short.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;
use std::{array, fmt};

/// Room for a UUID in text form, within 40 bytes in all.
const INLINE: usize = 38;

#[derive(Clone)]
pub struct Bytes(Repr);

#[derive(Clone)]
enum Repr {
    /// Padded with zeros.
    Inline(u8, [u8; INLINE]),
    Shared(Arc<[u8]>),
}

impl Bytes {
    pub const EMPTY: Self = Self(Repr::Inline(0, [0; INLINE]));

    pub fn heap_size(&self) -> usize {
        match &self.0 {
            Repr::Inline(..) => 0,
            Repr::Shared(bytes) => bytes.len() + 2 * size_of::<usize>(),
        }
    }

    #[inline(never)]
    fn cmp_long(&self, other: &Self) -> Ordering {
        match (&self.0, &other.0) {
            // Copies of a long key need no comparing.
            (Repr::Shared(ours), Repr::Shared(theirs)) if Arc::ptr_eq(ours, theirs) => Ordering::Equal,
            _ => (**self).cmp(other),
        }
    }
}

impl From<&[u8]> for Bytes {
    #[inline]
    fn from(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE {
            return Self(Repr::Shared(bytes.into()));
        }
        let mut inline = [0; INLINE];
        inline[..bytes.len()].copy_from_slice(bytes);
        Self(Repr::Inline(bytes.len() as u8, inline))
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(len, bytes) => &bytes[..usize::from(*len)],
            Repr::Shared(bytes) => bytes,
        }
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Self::EMPTY
    }
}

impl PartialEq for Bytes {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Inline(our_len, ours), Repr::Inline(their_len, theirs)) => our_len == their_len && ours == theirs,
            _ => **self == **other,
        }
    }
}

impl Eq for Bytes {}

impl PartialOrd for Bytes {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Bytes {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        let (Repr::Inline(our_len, ours), Repr::Inline(their_len, theirs)) = (&self.0, &other.0) else {
            return self.cmp_long(other);
        };
        // Every search of a tree comes here many times, and a word at a time is far quicker than calling `memcmp`.
        for start in [0, 8, 16, 24, INLINE - 8] {
            let word = |bytes: &[u8; INLINE]| u64::from_ne_bytes(array::from_fn(|at| bytes[start + at]));
            if word(ours) != word(theirs) {
                return word(ours).to_be().cmp(&word(theirs).to_be());
            }
        }
        our_len.cmp(their_len)
    }
}

impl Hash for Bytes {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (**self).hash(state);
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.escape_ascii())
    }
}

/// A key name in one database.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub db: u32,
    pub name: Bytes,
}

impl Key {
    /// With at most the first `length` bytes of its name.
    pub(crate) fn cut(&self, length: usize) -> Self {
        self.name.get(..length).map_or_else(|| self.clone(), |name| Self::new(self.db, name))
    }

    #[inline]
    pub fn new(db: u32, name: &[u8]) -> Self {
        Self { db, name: name.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_compare_as_their_bytes_do() {
        let mut all = vec![Vec::new()];
        for length in 1..=INLINE + 2 {
            all.push(vec![0; length]);
            all.extend((0..length).flat_map(|at| {
                [0, 0x80].map(|odd| (0..length).map(|index| if index == at { odd } else { 1 }).collect())
            }));
        }
        let all: Vec<_> = all.iter().map(|plain| (plain, Bytes::from(&plain[..]))).collect();
        for (plain, bytes) in &all {
            for (other_plain, other) in &all {
                assert_eq!((bytes.cmp(other), bytes == other), (plain.cmp(other_plain), plain == other_plain));
            }
        }
    }
}
