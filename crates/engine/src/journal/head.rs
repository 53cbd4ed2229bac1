//! The head: three numbers that are overwritten in place. Each has its own check, so one store alters it.

use std::io;

use super::folder::Pages;

/// Begins the head and the base. The last byte is the version of the format.
pub(super) const MAGIC: &[u8; 16] = b"redis-lock jrnl\x01";
pub const HEAD_SIZE: usize = MAGIC.len() + 3 * 8;

const VALUE_BITS: u32 = 48;
const LARGEST: u64 = (1 << VALUE_BITS) - 1;

#[derive(Clone, Copy)]
pub(super) enum Field {
    Written,
    Synced,
    Horizon,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Head {
    /// How many records belong to commands that have ended.
    pub written: u64,
    /// At least this many records have been synced.
    pub synced: u64,
    /// No lock that the server has had ends after this wall time, in milliseconds.
    pub horizon_ms: u64,
}

/// The value in the low bits, and a hash of it in the rest. Neither all zeros nor all ones is a valid word.
#[inline(always)]
fn word(value: u64) -> u64 {
    let value = value.min(LARGEST);
    (value + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15) & !LARGEST | value
}

#[inline(always)]
pub(super) fn store(pages: &mut impl Pages, field: Field, value: u64) {
    let start = MAGIC.len() + 8 * field as usize;
    pages.edit(start..start + 8, |bytes| bytes.copy_from_slice(&word(value).to_le_bytes()));
}

/// What follows the magic, if the file has it. A later version's file is an error, so that it is not written over.
pub(super) fn after_magic(file: &[u8]) -> io::Result<Option<&[u8]>> {
    match file.strip_prefix(&MAGIC[..MAGIC.len() - 1]) {
        Some([1, rest @ ..]) => Ok(Some(rest)),
        Some([version @ 2..=u8::MAX, ..]) => {
            let text = format!("its format, {version}, is that of a later version of redis-lock");
            Err(io::Error::new(io::ErrorKind::Unsupported, text))
        }
        _ => Ok(None),
    }
}

impl Head {
    pub fn encode(self) -> Vec<u8> {
        let words = [self.written, self.synced, self.horizon_ms].map(|value| word(value).to_le_bytes());
        [MAGIC, words.as_flattened()].concat()
    }

    /// `None` if it is damaged.
    pub fn decode(file: &[u8]) -> io::Result<Option<Self>> {
        let Some((&[written, synced, horizon], [])) = after_magic(file)?.map(<[u8]>::as_chunks) else {
            return Ok(None);
        };
        let value =
            |bytes| Some(u64::from_le_bytes(bytes)).filter(|&it| it == word(it & LARGEST)).map(|it| it & LARGEST);
        let values = value(written).zip(value(synced)).zip(value(horizon));
        Ok(values.map(|((written, synced), horizon_ms)| Self { written, synced, horizon_ms }))
    }
}
