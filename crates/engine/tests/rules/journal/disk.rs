//! A disk that can be looked at after each step: as a killed process would leave it, or as a loss of power might.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Write};
use std::ops::Range;
use std::rc::Rc;

use fastrand::Rng;
use lock_engine::journal::{Folder, Pages};

/// What reaches the disk whole, or not at all. It is small, so that a record lies in several.
const SECTOR: usize = 64;

#[derive(Clone, Default)]
struct File {
    now: Vec<u8>,
    /// Its content when it was last synced, and after each write since.
    versions: Vec<Vec<u8>>,
}

type Names = BTreeMap<String, usize>;

#[derive(Clone, Default)]
pub struct Image {
    files: Vec<File>,
    names: Names,
    /// The names when they were last synced, and each change since. A rename is one change.
    synced_names: Names,
    changes: Vec<Vec<(String, Option<usize>)>>,
}

impl Image {
    fn rename(&mut self, change: Vec<(String, Option<usize>)>) {
        apply(&mut self.names, &change);
        self.changes.push(change);
    }

    fn set(&mut self, file: usize, content: Vec<u8>) {
        self.files[file].versions.push(content.clone());
        self.files[file].now = content;
    }

    fn create(&mut self, name: &str) -> usize {
        self.files.push(File { now: Vec::new(), versions: vec![Vec::new()] });
        self.rename(vec![(name.into(), Some(self.files.len() - 1))]);
        self.files.len() - 1
    }

    /// Each sector, each length and each change of a name that was not synced is kept or lost by itself.
    pub fn after_power_loss(&self, rng: &mut Rng) -> Self {
        let mut names = self.synced_names.clone();
        self.changes.iter().filter(|_| rng.bool()).for_each(|change| apply(&mut names, change));
        let mut image = Self::default();
        for (name, file) in names {
            let versions = &self.files[file].versions;
            let mut any = || &versions[if rng.u8(..4) == 0 { rng.usize(..versions.len()) } else { versions.len() - 1 }];
            let mut content = vec![0; any().len()];
            for (index, sector) in content.chunks_mut(SECTOR).enumerate() {
                let old = any().chunks(SECTOR).nth(index).unwrap_or_default();
                sector.iter_mut().zip(old).for_each(|(byte, old)| *byte = *old);
            }
            image.put(&name, content);
        }
        image
    }

    /// A file that has long been on the disk.
    pub fn put(&mut self, name: &str, content: Vec<u8>) {
        self.files.push(File { now: content.clone(), versions: vec![content] });
        self.names.insert(name.into(), self.files.len() - 1);
        self.synced_names.insert(name.into(), self.files.len() - 1);
    }

    pub fn contents(&self) -> Vec<(String, Vec<u8>)> {
        self.names.iter().map(|(name, &file)| (name.clone(), self.files[file].now.clone())).collect()
    }
}

fn apply(names: &mut Names, change: &[(String, Option<usize>)]) {
    for (name, file) in change {
        match file {
            Some(file) => names.insert(name.clone(), *file),
            None => names.remove(name),
        };
    }
}

#[derive(Default)]
pub struct State {
    pub image: Image,
    /// The image after each step, while this is `Some`.
    pub steps: Option<Vec<Image>>,
    /// How many more files can be made or written, if the disk is filling up.
    pub room: Option<usize>,
}

#[derive(Clone, Default)]
pub struct Disk(pub Rc<RefCell<State>>);

impl Disk {
    pub fn of(image: Image) -> Self {
        Self(Rc::new(RefCell::new(State { image, ..State::default() })))
    }

    fn step<R>(&self, step: impl FnOnce(&mut Image) -> R) -> R {
        let State { image, steps, .. } = &mut *self.0.borrow_mut();
        let result = step(image);
        steps.iter_mut().for_each(|steps| steps.push(image.clone()));
        result
    }

    fn find(&self, name: &str) -> io::Result<usize> {
        self.0.borrow().image.names.get(name).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn take_room(&self) -> io::Result<()> {
        match &mut self.0.borrow_mut().room {
            Some(0) => return Err(ErrorKind::StorageFull.into()),
            Some(room) => *room -= 1,
            None => {}
        }
        Ok(())
    }
}

pub struct Mapped(Disk, usize);

impl Pages for Mapped {
    fn size(&self) -> usize {
        self.0.0.borrow().image.files[self.1].now.len()
    }

    fn edit(&mut self, range: Range<usize>, edit: impl FnOnce(&mut [u8])) {
        let old = self.0.0.borrow().image.files[self.1].now.clone();
        let mut new = old.clone();
        edit(&mut new[range.clone()]);
        if range.len() > 8 {
            let middle = range.start + range.len() / 2;
            self.0.step(|image| image.set(self.1, [&new[..middle], &old[middle..]].concat()));
        }
        self.0.step(|image| image.set(self.1, new));
    }
}

impl Folder for Disk {
    type Content = Vec<u8>;
    type Pages = Mapped;

    fn names(&self) -> io::Result<Vec<String>> {
        Ok(self.0.borrow().image.names.keys().cloned().collect())
    }

    fn read(&self, name: &str) -> io::Result<Vec<u8>> {
        Ok(self.0.borrow().image.files[self.find(name)?].now.clone())
    }

    fn allocate(&self, name: &str, size: usize) -> io::Result<Mapped> {
        assert!(self.find(name).is_err(), "{name} is made twice");
        self.take_room()?;
        let file = self.step(|image| image.create(name));
        self.step(|image| image.set(file, vec![0; size]));
        self.map(name)
    }

    fn map(&self, name: &str) -> io::Result<Mapped> {
        Ok(Mapped(self.clone(), self.find(name)?))
    }

    fn write(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let (file, mut content) = (self.step(|image| image.create(name)), Vec::new());
        fill(&mut content)?;
        self.step(|image| image.set(file, content[..content.len() / 2].to_vec()));
        self.take_room()?;
        self.step(|image| image.set(file, content));
        Ok(())
    }

    fn sync(&self, name: &str) -> io::Result<()> {
        let file = self.find(name)?;
        self.step(|image| image.files[file].versions = vec![image.files[file].now.clone()]);
        Ok(())
    }

    fn sync_names(&self) -> io::Result<()> {
        self.step(|image| (image.synced_names, image.changes) = (image.names.clone(), Vec::new()));
        Ok(())
    }

    fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let file = self.find(from)?;
        self.step(|image| image.rename(vec![(from.into(), None), (to.into(), Some(file))]));
        Ok(())
    }

    fn remove(&self, name: &str) -> io::Result<()> {
        self.find(name)?;
        self.step(|image| image.rename(vec![(name.into(), None)]));
        Ok(())
    }
}
