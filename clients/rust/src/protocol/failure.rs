//! Why a request failed.

use std::fmt::Display;
use std::io;

/// The result of a request to a server.
pub type Result<T> = std::result::Result<T, Failure>;

/// Whose fault a [`Failure`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// The URL or another setting is wrong.
    Settings,
    /// No server could be reached, or it cannot serve just now.
    Unreachable,
    /// The server lacks the module, or has one that is too old.
    NoModule,
    /// The server refused the login, or its ACLs the command.
    Denied,
    /// The server gave any other error.
    Refused,
}

/// Why a request to a server failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    /// Whose fault it is.
    pub cause: Cause,
    /// Fit for a terminal: whatever came from a user or a server is escaped.
    pub message: String,
    /// The server's error, if it gave one: its code, a space and its text.
    pub reply: Option<String>,
    pub(crate) fault: Fault,
    /// The server did not answer in time.
    pub(crate) is_silence: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fault {
    pub is_transient: bool,
    pub may_have_run: bool,
    pub finds_primary: bool,
}

const FINAL: Fault = Fault { is_transient: false, may_have_run: false, finds_primary: false };
const LATER: Fault = Fault { is_transient: true, ..FINAL };
const ELSEWHERE: Fault = Fault { finds_primary: true, ..LATER };
const CUT_SHORT: Fault = Fault { may_have_run: true, ..ELSEWHERE };

/// docs/client-protocol.md has the same table. Of two rows that begin alike, the longer comes first.
const TABLE: [(&str, Fault); 15] = [
    ("READONLY ", ELSEWHERE),
    ("UNBLOCKED ", CUT_SHORT),
    ("LOCKNOINBOX ", ELSEWHERE),
    ("NOREPLICAS ", ELSEWHERE),
    ("TRYAGAIN Multiple keys", ELSEWHERE),
    ("TRYAGAIN the locks are being restored", ELSEWHERE),
    ("TRYAGAIN ", CUT_SHORT),
    ("CLUSTERDOWN ", ELSEWHERE),
    ("MASTERDOWN ", ELSEWHERE),
    ("LOADING ", LATER),
    ("BUSY ", LATER),
    ("ERR max number of clients", LATER),
    ("LOCKUNSAFE this node was out of step", LATER),
    ("LOCKUNSAFE the journal was damaged", LATER),
    ("LOCKUNCONFIRMED ", Fault { may_have_run: true, ..FINAL }),
];

impl Failure {
    /// Whether the same request may succeed later, or on another node.
    pub fn is_transient(&self) -> bool {
        self.fault.is_transient
    }

    /// Whether the request may have taken effect all the same.
    pub fn may_have_run(&self) -> bool {
        self.fault.may_have_run
    }

    /// The first word of the server's error.
    pub fn code(&self) -> Option<&str> {
        self.reply.as_ref()?.split(' ').next()
    }

    /// What follows the code, if the server's error has that code.
    pub fn detail_of(&self, code: &str) -> Option<&str> {
        self.reply.as_ref()?.strip_prefix(code)?.strip_prefix(' ')
    }

    /// One that trying again would not mend.
    pub(crate) fn lasting(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), reply: None, fault: FINAL, is_silence: false }
    }

    /// The request was not sent.
    pub(crate) fn unreachable(message: impl Into<String>) -> Self {
        Self { fault: ELSEWHERE, ..Self::lasting(Cause::Unreachable, message) }
    }

    /// The request was sent, and its connection broke.
    pub(crate) fn broken(message: impl Into<String>) -> Self {
        Self { fault: CUT_SHORT, ..Self::unreachable(message) }
    }

    pub(crate) fn silence(message: impl Into<String>) -> Self {
        Self { is_silence: true, ..Self::broken(message) }
    }

    /// For the server's error.
    pub(crate) fn refusal(server: impl Display, code: &str, detail: &[u8]) -> Self {
        let reply = format!("{} {}", escape(code), escape(detail));
        let fault = TABLE.iter().find(|(start, _)| reply.starts_with(start)).map_or(FINAL, |(_, fault)| *fault);
        let (cause, message) = match code {
            "NOAUTH" => (Cause::Denied, format!("{server} wants a password; give it in the URL")),
            "NOPERM" => (Cause::Denied, format!("{server}: {reply}")),
            "MOVED" | "ASK" => {
                (Cause::Refused, format!("{server}: {reply}, though it did not seem to be in a cluster"))
            }
            _ if fault.is_transient => (Cause::Unreachable, format!("{server}: {reply}")),
            _ => (Cause::Refused, format!("{server}: {reply}")),
        };
        Self { cause, message, reply: Some(reply), fault, is_silence: false }
    }

    /// For the failure of a step that comes before the request itself.
    pub(crate) fn unsent(mut self) -> Self {
        self.fault.may_have_run = false;
        self
    }

    /// Whether a new connection may be all that it takes.
    pub(crate) fn is_stale(&self) -> bool {
        match self.code() {
            Some(code) => matches!(code, "LOCKNOINBOX" | "READONLY"),
            None => self.is_transient() && !self.is_silence,
        }
    }
}

/// Such as a lack of threads, which may pass.
impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self { fault: LATER, ..Self::lasting(Cause::Unreachable, error.to_string()) }
    }
}

/// Spells out whatever a terminal would obey or hide.
pub fn escape(bytes: impl AsRef<[u8]>) -> String {
    let chunks = bytes.as_ref().utf8_chunks();
    let text: String = chunks.map(|c| format!("{}{}", c.valid().escape_debug(), c.invalid().escape_ascii())).collect();
    text.replace("\\\"", "\"").replace("\\'", "'")
}
