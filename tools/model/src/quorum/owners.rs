//! What the clients of one exclusive lock have been told.

/// Time, in ticks.
pub type Tick = u8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Hold {
    /// Each grant has a new one.
    pub owner: u8,
    pub until: Tick,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Owners {
    pub latest: Hold,
    /// A bit for each owner that had the lock before the latest.
    former: u64,
    pub were_two: bool,
}

impl Owners {
    pub fn new(first: Hold) -> Self {
        Self { latest: first, former: 0, were_two: false }
    }

    /// A renewal says that the hold has never ended, so one that comes after another owner's turn makes two as well.
    pub fn tell(&mut self, hold: Hold, now: Tick) {
        if hold.owner == self.latest.owner {
            self.latest.until = self.latest.until.max(hold.until);
        } else {
            self.were_two |= self.latest.until > now || self.former & 1 << hold.owner != 0;
            self.former |= 1 << self.latest.owner;
            self.latest = hold;
        }
    }

    pub fn release(&mut self, owner: u8) {
        if self.latest.owner == owner {
            self.latest.until = 0;
        }
    }
}
