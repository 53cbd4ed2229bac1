//! What all the primaries say, and what could not be seen. A part must never pass for the whole.

use leaselock::servers::{Connection, Member};

use crate::deployment::Deployment;
use crate::failure::{Failure, Result};
use crate::output::tell;

pub struct View<T> {
    pub found: T,
    /// One for each primary that gave no full answer.
    pub missing: Vec<Failure>,
    /// What is left out for a reason that the user chose, and so is no failure.
    pub notes: Vec<String>,
}

impl<T: Default> View<T> {
    /// Has `ask` add each primary's share. What it added before a failure stays.
    pub fn take(
        deployment: &Deployment,
        mut ask: impl FnMut(&Deployment, &mut Connection, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut view = Self { found: T::default(), missing: Vec::new(), notes: Vec::new() };
        let primaries: Vec<_> = deployment.members()?.into_iter().filter(|member| member.is_serving).collect();
        for Member { address, .. } in &primaries {
            let asked = deployment.connect(address).map_err(Failure::from).and_then(|mut node| {
                node.require_module()?;
                if !node.is_primary {
                    view.notes.push(format!("{address} is a replica: it has no queues, and it may lag"));
                }
                ask(deployment, &mut node, &mut view)
            });
            view.missing.extend(asked.err());
        }
        // With one primary there is no rest to show.
        match view.missing.pop_if(|_| primaries.len() == 1) {
            Some(failure) => Err(failure),
            None => Ok(view),
        }
    }

    /// Tries through a failover to see everything, and then settles for the part.
    pub fn take_patiently(
        deployment: &Deployment,
        mut ask: impl FnMut(&Deployment, &mut Connection, &mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut latest = None;
        let whole = deployment.retry_transient(|| {
            let view = latest.insert(Self::take(deployment, &mut ask)?);
            view.missing.iter().find(|failure| failure.is_transient).cloned().map_or(Ok(()), Err)
        });
        latest.ok_or_else(|| whole.expect_err("a success leaves a view"))
    }
}

impl<T> View<T> {
    pub fn caveats(&self) -> Vec<String> {
        let missing = self.missing.iter().map(|failure| format!("incomplete: {}", failure.message));
        missing.chain(self.notes.iter().cloned()).collect()
    }

    /// Says what is left out, and gives the exit status.
    pub fn conclude(&self) -> u8 {
        self.caveats().iter().for_each(|caveat| tell(caveat));
        self.missing.first().map_or(0, |failure| failure.kind as u8)
    }
}
