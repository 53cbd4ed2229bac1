//! Keeps this thread, and the servers that it starts meanwhile, on one core.

use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// With the cores to go back to.
pub struct OneCore(CpuSet);

impl OneCore {
    pub fn enter() -> Self {
        let (all, mut one) = (sched_getaffinity(None).expect("this thread's cores"), CpuSet::new());
        one.set(sched_getcpu());
        sched_setaffinity(None, &one).expect("a core that the thread is on");
        Self(all)
    }
}

impl Drop for OneCore {
    fn drop(&mut self) {
        sched_setaffinity(None, &self.0).expect("cores that the thread had");
    }
}
