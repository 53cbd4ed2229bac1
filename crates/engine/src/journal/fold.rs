//! Folding records into the locks that they leave.
//!
//! Most locks in a log are gone again by its end. So the fold only notes where each key's records lie, and decodes a
//! batch when somebody asks for a lock that is left.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::ops::Deref;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashSet, HashTable};
use smallvec::SmallVec;

use super::record::{Facts, Record};
use crate::fences::Fence;
use crate::slot::slot_of;
use crate::value::Lock;
use crate::value::encoding::{self, Malformed};

/// Where a record lies: the index of its file, and its offset there. It is one word, since there is one for each lock.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Place(u64);

const OFFSET_BITS: u32 = 40;

struct Files<C>(Vec<C>);

impl<C: Deref<Target = [u8]>> Files<C> {
    /// The name and the batch of the record there. They are empty if somebody has truncated the file since it was read.
    #[inline(always)]
    fn at(&self, Place(place): Place) -> (&[u8], &[u8]) {
        let (file, offset) = (place >> OFFSET_BITS, place & ((1 << OFFSET_BITS) - 1));
        match Record::decode_again(&self.0[file as usize][offset as usize..]) {
            Some(Record::Batch { name, batch, .. }) => (name, batch),
            _ => (&[], &[]),
        }
    }
}

pub struct Fold<C> {
    files: Files<C>,
    hasher: DefaultHashBuilder,
    /// For each database, the latest record of each of its locks.
    latest: BTreeMap<u32, HashTable<Place>>,
    /// Each record that alters an existing lock, with the one before it. They are sorted, as they were read.
    previous: Vec<(Place, Place)>,
    taken: HashSet<Place>,
    pub facts: Facts,
    /// The highest that any record has had.
    pub fence: Fence,
    /// The first record of the base, and the last record that was read.
    pub(super) start: Option<Record<'static>>,
    pub(super) last: Option<Record<'static>>,
    pub(super) is_complete: bool,
}

impl<C> Default for Fold<C> {
    fn default() -> Self {
        Self {
            files: Files(Vec::new()),
            hasher: DefaultHashBuilder::default(),
            latest: BTreeMap::new(),
            previous: Vec::new(),
            taken: HashSet::new(),
            facts: Facts::default(),
            fence: 0,
            start: None,
            last: None,
            is_complete: false,
        }
    }
}

impl<C: Deref<Target = [u8]>> Fold<C> {
    /// Reads a file's records from `offset` on, while they are whole and have the numbers `next..until`. Gives the
    /// number of the first that it has not read.
    pub(super) fn read(&mut self, content: C, mut offset: usize, mut next: u64, until: u64) -> u64 {
        let file = self.files.0.len();
        self.files.0.push(content);
        let Self { files, hasher, latest, previous, .. } = self;
        let bytes = &*files.0[file];
        while next < until
            && let Some((record, size)) = Record::decode(next, &bytes[offset..])
        {
            let place = Place((file as u64) << OFFSET_BITS | offset as u64);
            (offset, next, self.last) = (offset + size, next + 1, None);
            match record {
                Record::Batch { db, name, fence, is_whole, .. } => {
                    self.fence = self.fence.max(fence);
                    let (is_it, hash) =
                        (|it: &Place| files.at(*it).0 == name, |it: &Place| hasher.hash_one(files.at(*it).0));
                    match latest.entry(db).or_default().entry(hasher.hash_one(name), is_it, hash) {
                        Entry::Vacant(entry) => drop(entry.insert(place)),
                        Entry::Occupied(mut entry) => {
                            if !is_whole {
                                previous.push((place, *entry.get()));
                            }
                            *entry.get_mut() = place;
                        }
                    }
                }
                Record::Gone { db, name } => {
                    let table = latest.entry(db).or_default();
                    if let Ok(entry) = table.find_entry(hasher.hash_one(name), |it| files.at(*it).0 == name) {
                        entry.remove();
                    }
                }
                Record::Flush(only) => latest.retain(|db, _| only.is_some_and(|only| only != *db)),
                Record::Swap(a, b) => {
                    let moved = [(b, latest.remove(&a)), (a, latest.remove(&b))];
                    latest.extend(moved.into_iter().filter_map(|(db, table)| Some((db, table?))));
                }
                Record::SlotsLeft(first, last) => {
                    for table in latest.values_mut() {
                        table.retain(|it| !(first..=last).contains(&slot_of(files.at(*it).0)));
                    }
                }
                Record::Facts(fields) => {
                    let (facts, fence) = Facts::decode(fields).expect("the record has been read");
                    (self.facts, self.fence) = (facts, self.fence.max(fence));
                }
                Record::Complete => self.is_complete = true,
                Record::BaseStart { boot, through, first_log, is_complete } => {
                    self.start.get_or_insert(Record::BaseStart { boot, through, first_log, is_complete });
                    self.is_complete = is_complete;
                }
                Record::Stopped => self.last = Some(Record::Stopped),
                Record::BaseEnd => self.last = Some(Record::BaseEnd),
            }
        }
        next
    }

    /// The batches that make the lock, oldest first.
    fn batches(&self, mut place: Place) -> SmallVec<[&[u8]; 4]> {
        let mut batches = SmallVec::<[_; 4]>::from_slice(&[self.files.at(place).1]);
        while let Ok(index) = self.previous.binary_search_by_key(&place, |&(later, _)| later) {
            place = self.previous[index].1;
            batches.push(self.files.at(place).1);
        }
        batches.reverse();
        batches
    }

    fn places(&self) -> impl Iterator<Item = (u32, Place)> {
        self.latest.iter().flat_map(|(&db, table)| table.iter().map(move |&place| (db, place)))
    }

    /// Every lock that is left and has not been taken, with its database and name.
    pub fn locks(&self) -> impl Iterator<Item = (u32, &[u8], Result<Lock, Malformed>)> {
        self.places()
            .filter(|(_, place)| !self.taken.contains(place))
            .map(|(db, place)| (db, self.files.at(place).0, apply(&self.batches(place))))
    }

    /// The same as one batch each, which for most locks needs no decoding.
    pub(super) fn for_each_batch<E: From<Malformed>>(
        &self,
        mut emit: impl FnMut(u32, &[u8], &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for (db, place) in self.places() {
            match (self.files.at(place).0, &self.batches(place)[..]) {
                (_, [[]]) => return Err(Malformed::Truncated.into()),
                (name, [only]) => emit(db, name, only)?,
                (name, several) => match apply(several)? {
                    lock if lock.is_empty() => {}
                    lock => emit(db, name, &encoding::whole(&lock))?,
                },
            }
        }
        Ok(())
    }

    /// Gives one lock, however often it is asked for, and has [`Self::locks`] leave it out.
    pub fn take(&mut self, db: u32, name: &[u8]) -> Option<Result<Lock, Malformed>> {
        let &place = self.latest.get(&db)?.find(self.hasher.hash_one(name), |it| self.files.at(*it).0 == name)?;
        self.taken.insert(place);
        Some(apply(&self.batches(place)))
    }
}

fn apply(batches: &[&[u8]]) -> Result<Lock, Malformed> {
    let mut lock = Lock::EMPTY;
    for batch in batches {
        for change in encoding::decode(batch)? {
            lock.apply(change, |_| ());
        }
    }
    Ok(lock)
}
