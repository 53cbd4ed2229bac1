//! Reading replies.

use std::collections::HashMap;

use redis::{FromRedisValue, ParsingError, Value};

use super::failure::{Cause, Failure, Result, escape};

/// Reads a reply as that type.
pub fn decode<T: FromRedisValue>(reply: Value) -> Result<T> {
    T::from_redis_value(reply)
        .map_err(|error| Failure::lasting(Cause::Refused, format!("odd reply: {}", escape(error.to_string()))))
}

/// A map reply. A field that is missing reads as nil.
pub struct Fields(HashMap<String, Value>);

impl Fields {
    /// Reads a field as that type.
    pub fn get<T: FromRedisValue>(&self, name: &str) -> Result<T> {
        decode(self.0.get(name).cloned().unwrap_or(Value::Nil))
    }

    /// Empty for nil.
    pub fn bytes(&self, name: &str) -> Result<Vec<u8>> {
        self.get(name)
    }

    /// A field that is a list of maps.
    pub fn maps(&self, name: &str) -> Result<Vec<Self>> {
        self.get(name)
    }
}

impl FromRedisValue for Fields {
    fn from_redis_value(reply: Value) -> std::result::Result<Self, ParsingError> {
        HashMap::from_redis_value(reply).map(Self)
    }
}

pub fn is_pending(reply: &Value) -> bool {
    matches!(reply, Value::SimpleString(status) if status == "PENDING")
}
