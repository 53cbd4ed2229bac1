//! The lock rules.
