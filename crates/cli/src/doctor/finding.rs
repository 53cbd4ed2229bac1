//! What a check reports.

use crate::failure::{Failure, Kind, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Ok,
    /// Locks hold until something fails, or unless they are used in a certain way.
    Warning,
    /// Locks can fail in ordinary use.
    Unsafe,
    Unchecked,
}

impl Level {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Warning => "warning",
            Self::Unsafe => "unsafe",
            Self::Unchecked => "unchecked",
        }
    }
}

#[derive(Clone)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub detail: String,
    pub cure: Option<String>,
    pub key: Option<Vec<u8>>,
    /// It breaks the promise of one owner.
    pub two_owners: bool,
    /// It leaves open whether that promise holds.
    pub doubt: bool,
}

pub fn fine(detail: impl Into<String>) -> Finding {
    Finding {
        check: "",
        level: Level::Ok,
        detail: detail.into(),
        cure: None,
        key: None,
        two_owners: false,
        doubt: false,
    }
}

pub fn problem(level: Level, detail: impl Into<String>, cure: impl Into<String>) -> Finding {
    Finding { level, cure: Some(cure.into()), doubt: level == Level::Unchecked, ..fine(detail) }
}

pub fn unchecked(check: &'static str, failure: &Failure) -> Finding {
    let cure = match failure.kind {
        Kind::Unreachable => "start this node, or run doctor from where it can be reached",
        _ if check == "sentinel" => "run doctor as a Sentinel user that may call SENTINEL CKQUORUM",
        _ => "run doctor as a user that may call INFO, SCAN and PTTL; without module 0.3.0, CONFIG GET too",
    };
    Finding { check, ..problem(Level::Unchecked, &failure.message, cure) }
}

impl Finding {
    pub fn risking_two_owners(self) -> Self {
        Self { two_owners: true, ..self }
    }

    pub fn leaving_doubt(self) -> Self {
        Self { doubt: true, ..self }
    }
}

/// Names a check's result. A check that could not be made is a finding too.
pub fn named(check: &'static str, result: Result<Finding>) -> Finding {
    result.map_or_else(|failure| unchecked(check, &failure), |finding| Finding { check, ..finding })
}
