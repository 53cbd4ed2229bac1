//! Replies in a form that is easy to compare.

use std::fmt;

use redis::Value;

#[derive(Clone, PartialEq)]
pub enum Reply {
    Nil,
    Int(i64),
    Text(Vec<u8>),
    Error(String),
    Array(Vec<Reply>),
    /// Names and values in turn, as RESP2 has them.
    Map(Vec<Reply>),
}

/// The reply to a successful acquire.
#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub owner: String,
    pub fence: i64,
    pub valid: i64,
}

impl Reply {
    #[track_caller]
    pub fn int(&self) -> i64 {
        let Self::Int(n) = self else { panic!("expected an integer, got {self:?}") };
        *n
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        let Self::Text(bytes) = self else { panic!("expected a string, got {self:?}") };
        bytes
    }

    #[track_caller]
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.bytes()).into_owned()
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        let Self::Error(text) = self else { panic!("expected an error, got {self:?}") };
        text
    }

    /// The first word of an error.
    #[track_caller]
    pub fn code(&self) -> &str {
        self.error().split(' ').next().unwrap_or_default()
    }

    #[track_caller]
    pub fn items(&self) -> &[Reply] {
        let (Self::Array(items) | Self::Map(items)) = self else { panic!("expected an array, got {self:?}") };
        items
    }

    /// A field of a map, in either protocol.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Reply {
        let Some(pair) = self.items().chunks(2).find(|pair| pair[0] == name) else {
            panic!("no field {name} in {self:?}")
        };
        &pair[1]
    }

    #[track_caller]
    pub fn grant(&self) -> Grant {
        let ([owner, fence, valid] | [owner, fence, valid, Self::Array(_)]) = self.items() else {
            panic!("expected a grant, got {self:?}")
        };
        Grant { owner: owner.text(), fence: fence.int(), valid: valid.int() }
    }
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        match value {
            Value::Nil => Self::Nil,
            Value::Int(n) => Self::Int(n),
            Value::Okay => Self::Text(b"OK".into()),
            Value::BulkString(bytes) => Self::Text(bytes),
            Value::SimpleString(text) | Value::VerbatimString { text, .. } => Self::Text(text.into()),
            Value::Double(n) => Self::Text(n.to_string().into()),
            Value::Array(items) | Value::Set(items) | Value::Push { data: items, .. } => {
                Self::Array(items.into_iter().map(Self::from).collect())
            }
            Value::Map(pairs) => Self::Map(pairs.into_iter().flat_map(|(k, v)| [k.into(), v.into()]).collect()),
            Value::ServerError(error) => {
                Self::Error(format!("{} {}", error.code(), error.details().unwrap_or_default()))
            }
            other => panic!("unexpected reply {other:?}"),
        }
    }
}

impl PartialEq<i64> for Reply {
    fn eq(&self, other: &i64) -> bool {
        *self == Self::Int(*other)
    }
}

impl PartialEq<&str> for Reply {
    fn eq(&self, other: &&str) -> bool {
        matches!(self, Self::Text(bytes) if bytes == other.as_bytes())
    }
}

/// One line, in the manner of redis-cli.
impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("(nil)"),
            Self::Int(n) => write!(f, "{n}"),
            Self::Text(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Error(text) => write!(f, "(error) {text}"),
            Self::Array(items) => f.debug_list().entries(items).finish(),
            Self::Map(items) => f.debug_map().entries(items.chunks(2).map(|p| (&p[0], &p[1]))).finish(),
        }
    }
}
