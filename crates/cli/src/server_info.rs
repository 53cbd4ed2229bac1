//! The reply to `INFO`.

use std::collections::HashMap;

use redis::{FromRedisValue, ParsingError, Value};

use crate::output::escape;

/// Every value is already escaped.
#[derive(Clone, Default)]
pub struct Info(HashMap<String, String>);

impl Info {
    pub fn parse(text: &str) -> Self {
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Self(fields.map(|(name, value)| (name.into(), escape(value))).collect())
    }

    /// Empty if the server has no such field.
    pub fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    pub fn number(&self, name: &str) -> Option<i64> {
        self.text(name).parse().ok()
    }
}

impl FromRedisValue for Info {
    fn from_redis_value(reply: Value) -> Result<Self, ParsingError> {
        Vec::from_redis_value(reply).map(|bytes| Self::parse(&String::from_utf8_lossy(&bytes)))
    }
}
