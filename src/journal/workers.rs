//! The threads that wait for the disk, so that the server does not.

use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;

/// Each has its own thread, so that a slow job of one kind holds up no other. Jobs of one kind run in order.
#[derive(Clone, Copy)]
pub enum Lane {
    Sync,
    NextLog,
    Compact,
}

type Job<T> = Box<dyn FnOnce() -> io::Result<T> + Send>;

pub struct Workers<T> {
    /// A thread is started with its first job.
    jobs: [Option<Sender<Job<T>>>; 3],
    /// How many jobs of each lane have not been collected.
    open: [usize; 3],
    sender: Sender<(Lane, io::Result<T>)>,
    results: Receiver<(Lane, io::Result<T>)>,
    /// Is called on the worker's thread when a job has ended.
    wake: fn(),
}

impl<T: Send + 'static> Workers<T> {
    pub fn new(wake: fn()) -> Self {
        let (sender, results) = mpsc::channel();
        Self { jobs: Default::default(), open: [0; 3], sender, results, wake }
    }

    pub fn run(&mut self, lane: Lane, job: impl FnOnce() -> io::Result<T> + Send + 'static) {
        self.open[lane as usize] += 1;
        let sent =
            self.thread(lane).and_then(|jobs| jobs.send(Box::new(job)).or(Err(io::ErrorKind::BrokenPipe.into())));
        if let Err(error) = sent {
            self.sender.send((lane, Err(error))).expect("we have the receiver");
        }
    }

    fn thread(&mut self, lane: Lane) -> io::Result<&Sender<Job<T>>> {
        let slot = &mut self.jobs[lane as usize];
        if let Some(jobs) = slot {
            return Ok(jobs);
        }
        let ((jobs, queue), results, wake) = (mpsc::channel::<Job<T>>(), self.sender.clone(), self.wake);
        thread::Builder::new().name("lock_journal".into()).spawn(move || {
            for job in queue {
                let result = panic::catch_unwind(AssertUnwindSafe(job));
                if results.send((lane, result.unwrap_or_else(|_| Err(io::Error::other("an internal error"))))).is_ok() {
                    wake();
                }
            }
        })?;
        Ok(slot.insert(jobs))
    }

    pub fn is_busy(&self, lane: Lane) -> bool {
        self.open[lane as usize] > 0
    }

    pub fn is_idle(&self) -> bool {
        self.open == [0; 3]
    }

    /// The next job that has ended. With `wait`, `None` only once all have.
    pub fn collect(&mut self, wait: bool) -> Option<io::Result<T>> {
        if self.is_idle() {
            return None;
        }
        let (lane, result) = if wait { self.results.recv().ok() } else { self.results.try_recv().ok() }?;
        self.open[lane as usize] -= 1;
        Some(result)
    }
}
