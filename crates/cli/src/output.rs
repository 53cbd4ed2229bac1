//! Text for people and JSON for programs. Users' bytes stay data in both.

use std::fmt::Write as _;
use std::io::{self, Write};

pub use leaselock::servers::escape;
use serde_json::{Map, Value};
use tabwriter::TabWriter;

use crate::failure::Result;

#[derive(clap::Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

/// A table's cell, which is never blank, so that columns can be counted.
pub fn cell(bytes: &[u8]) -> String {
    if bytes.is_empty() { "-".into() } else { escape(bytes) }
}

/// The two largest units are enough for a reader.
pub fn duration(ms: i64) -> String {
    let seconds = ms / 1000;
    match seconds {
        ..1 => format!("{ms}ms"),
        1..60 => format!("{seconds}.{}s", ms % 1000 / 100),
        60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
        86400.. => format!("{}d{:02}h", seconds / 86400, seconds % 86400 / 3600),
    }
}

pub fn counted(number: i64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Aligns rows whose cells are already escaped.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    align([header.map(String::from)].into_iter().chain(rows))
}

pub fn align(rows: impl IntoIterator<Item = impl AsRef<[String]>>) -> String {
    let mut writer = TabWriter::new(Vec::new());
    for row in rows {
        writeln!(writer, "{}", row.as_ref().join("\t")).expect("memory takes writes");
    }
    String::from_utf8(writer.into_inner().expect("memory takes writes")).expect("cells are text")
}

/// An object with `texts` as strings, then `rest`. A text that is not UTF-8 also comes exactly, as `NAME_hex`.
pub fn object(texts: &[(&str, &[u8])], rest: Value) -> Value {
    let mut fields = Map::new();
    for &(name, bytes) in texts {
        fields.insert(name.into(), String::from_utf8_lossy(bytes).into());
        if str::from_utf8(bytes).is_err() {
            fields.insert(
                format!("{name}_hex"),
                bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
            );
        }
    }
    if let Value::Object(rest) = rest {
        fields.extend(rest);
    }
    fields.into()
}

/// The same, with `null` for a text that is empty.
pub fn object_with_nulls(texts: &[(&str, &[u8])], rest: Value) -> Value {
    let mut value = object(texts, rest);
    texts.iter().filter(|(_, bytes)| bytes.is_empty()).for_each(|(name, _)| value[name] = Value::Null);
    value
}

/// One line of printable ASCII: JSON itself lets DEL and the C1 controls through.
pub fn json_line(value: &Value) -> String {
    let mut line = String::new();
    for unit in value.to_string().encode_utf16() {
        match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => line.push(byte.into()),
            _ => write!(line, "\\u{unit:04x}").expect("memory takes writes"),
        }
    }
    line + "\n"
}

/// Exits quietly once nobody reads, as after `| head`.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
            std::process::exit(128 + signal_hook::consts::SIGPIPE)
        }
        result => Ok(result?),
    }
}

/// Unlike `eprintln!`, survives a closed stderr.
pub fn tell(message: &str) {
    let _ = io::stderr().write_all(format!("redis-lock: {message}\n").as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaping_keeps_text_and_spells_out_the_rest() {
        assert_eq!(escape("né 日本 \"it's\""), "né 日本 \"it's\"");
        assert_eq!(escape(b"\0\t\r\n\x1b\x7f\xff\\\""), r#"\0\t\r\n\u{1b}\u{7f}\xff\\""#);
        assert_eq!(escape("\u{9b}\u{202e}"), r"\u{9b}\u{202e}");
    }

    #[test]
    fn durations_change_unit_at_each_boundary() {
        let shown = [0, 999, 1000, 59_999, 60_000, 3_599_999, 3_600_000, 90_000_000].map(duration);
        assert_eq!(shown, ["0ms", "999ms", "1.0s", "59.9s", "1m00s", "59m59s", "1h00m", "1d01h"]);
    }
}
