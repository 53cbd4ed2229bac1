//! What a confirming primary streams to its replicas, as the argument of `lock._ack`. It is never stored.

use crate::slot::Slots;
use crate::time::Micros;

const VERSION: u8 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Beat {
    /// The primary no longer confirms, so from here on its replicas may lack what it has promised.
    pub is_last: bool,
    /// A replica that has lost its memory must close its link.
    pub is_challenge: bool,
    /// The stream up to here has every promise that anybody had confirmed by this wall time. 0 if that is not known.
    pub complete_at: Micros,
    /// In a cluster, the slots for which that is so.
    pub slots: Option<Slots>,
}

impl Beat {
    /// A version, flags, the time, and the slots if they are given.
    pub fn encode(&self) -> Vec<u8> {
        let flags = u8::from(self.is_last) | u8::from(self.slots.is_some()) << 1 | u8::from(self.is_challenge) << 2;
        let slots = self.slots.as_ref().map_or(Vec::new(), Slots::encode);
        [&[VERSION, flags][..], &self.complete_at.to_le_bytes(), &slots].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let [VERSION, flags, rest @ ..] = bytes else { return None };
        let (complete_at, slots) = rest.split_first_chunk()?;
        Some(Self {
            is_last: flags & 1 != 0,
            is_challenge: flags & 4 != 0,
            complete_at: u64::from_le_bytes(*complete_at),
            slots: if flags & 2 != 0 { Some(Slots::decode(slots)?) } else { None },
        })
    }
}
