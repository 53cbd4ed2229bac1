//! Why the program stops, and with which exit status.

use std::io;

use leaselock::Error;
use leaselock::servers::{self, Cause};

pub type Result<T> = std::result::Result<T, Failure>;

/// Each is numbered as its exit status. They follow sysexits.h.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    NoSuchHold = 1,
    Usage = 64,
    Refused = 65,
    Unreachable = 69,
    System = 71,
    Lost = 76,
    Denied = 77,
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub kind: Kind,
    /// It is fit for a terminal: whatever came from a user or a server is escaped.
    pub message: String,
    /// The same request may succeed later, or on another node.
    pub is_transient: bool,
}

impl Kind {
    pub fn because(self, message: impl Into<String>) -> Failure {
        Failure { kind: self, message: message.into(), is_transient: self == Self::Unreachable }
    }
}

impl From<servers::Failure> for Failure {
    fn from(failure: servers::Failure) -> Self {
        let kind = match failure.cause {
            Cause::Settings => Kind::Usage,
            Cause::Unreachable | Cause::NoModule => Kind::Unreachable,
            Cause::Denied => Kind::Denied,
            _ => Kind::Refused,
        };
        Self { kind, is_transient: failure.is_transient(), message: failure.message }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Settings(_) => Kind::Usage,
            Error::Unavailable(_) | Error::NoModule(_) | Error::Release(_) => Kind::Unreachable,
            Error::Denied(_) => Kind::Denied,
            Error::Lost(_) => Kind::Lost,
            _ => Kind::Refused,
        };
        // The library has already tried again for as long as that made sense.
        Self { kind, message: error.to_string(), is_transient: false }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Kind::System.because(error.to_string())
    }
}

impl From<rustix::io::Errno> for Failure {
    fn from(error: rustix::io::Errno) -> Self {
        io::Error::from(error).into()
    }
}
