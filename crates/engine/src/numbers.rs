//! The numbers that beats, bus messages and the journal's group facts are made of: 8 bytes each, little-endian.

use twox_hash::XxHash3_64;

/// Sums of a few numbers up to this cannot overflow.
const LARGEST: u64 = 1 << 60;

/// Promises and cuts are numbered together, in the order of their writes.
pub type Ticket = u64;

pub fn put(bytes: &mut Vec<u8>, numbers: impl IntoIterator<Item = u64>) {
    bytes.extend(numbers.into_iter().flat_map(u64::to_le_bytes));
}

pub fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u64; N]> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        let (first, rest) = bytes.split_first_chunk()?;
        (*number, *bytes) = (Some(u64::from_le_bytes(*first)).filter(|&number| number <= LARGEST)?, rest);
    }
    Some(numbers)
}

/// A number that stands for a name or an address. It is never 0.
pub fn digest(bytes: &[u8], seed: u64) -> u64 {
    (XxHash3_64::oneshot_with_seed(seed, bytes) % LARGEST).max(1)
}
