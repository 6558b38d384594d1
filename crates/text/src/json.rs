//! JSON whose integers keep all their digits.
//!
//! serde_json rounds an integer of more than 64 bits, and its `arbitrary_precision` would change every number for every
//! crate in the program. So [`parse`] gives such an integer as a marked string, which [`to_string`] writes as it was.

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Characters that Unicode reserves for a program's own use.
const MARK: &str = "\u{fdd0}\u{fdef}";
/// Any integer with fewer digits fits in 64 bits.
const FEWEST_DIGITS: usize = 19;

fn is_long_integer(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_integer = digits.bytes().all(|byte| byte.is_ascii_digit()) && !digits.starts_with('0');
    is_integer && digits.len() >= FEWEST_DIGITS && text.parse::<i64>().is_err() && text.parse::<u64>().is_err()
}

/// The digits of `value`, if it stands for a long integer.
pub fn long_integer(value: &Value) -> Option<&str> {
    value.as_str()?.strip_prefix(MARK).filter(|digits| is_long_integer(digits))
}

/// Parses `text`, and keeps its long integers.
pub fn parse<T: DeserializeOwned>(text: &[u8]) -> serde_json::Result<T> {
    if text.split(|byte| !byte.is_ascii_digit()).all(|digits| digits.len() < FEWEST_DIGITS) {
        return serde_json::from_slice(text);
    }
    let mut marked = Vec::new();
    Marking::new(text).read_to_end(&mut marked).map_err(serde_json::Error::io)?;
    serde_json::from_slice(&marked)
}

/// `value` as JSON, with its long integers as they were.
pub fn to_string(value: &impl Serialize) -> String {
    let text = serde_json::to_string(value).expect("the keys are strings");
    if !text.contains(MARK) {
        return text;
    }
    let start = format!("\"{MARK}");
    let mut pieces = text.split(&start);
    let mut restored = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        // A quote after a backslash is inside a string, and one before a colon ends a key.
        let is_value = |rest: &str| !restored.ends_with('\\') && !rest.starts_with(':');
        match piece.split_once('"').filter(|(digits, rest)| is_long_integer(digits) && is_value(rest)) {
            Some((digits, rest)) => restored.extend([digits, rest]),
            None => restored.extend([start.as_str(), piece]),
        }
    }
    restored
}

/// A string's text, or any other value as JSON.
pub fn to_text(value: &Value) -> Cow<'_, str> {
    long_integer(value).or(value.as_str()).map_or_else(|| to_string(value).into(), Cow::from)
}

/// `value` as serde_json would have read it.
pub fn rounded(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(rounded).collect(),
        Value::Object(fields) => fields.into_iter().map(|(key, value)| (key, rounded(value))).collect(),
        other => long_integer(&other).and_then(|digits| digits.parse::<f64>().ok()).map_or(other, Value::from),
    }
}

/// Passes JSON on with its long integers marked, for a parser that streams.
pub struct Marking<R> {
    input: R,
    place: Place,
    /// The characters so far of a number.
    number: String,
    ready: io::Cursor<Vec<u8>>,
}

#[derive(Clone, Copy)]
enum Place {
    Outside,
    InString,
    AfterBackslash,
}

impl<R: BufRead> Marking<R> {
    /// Reads from `input`.
    pub fn new(input: R) -> Self {
        Self { input, place: Place::Outside, number: String::new(), ready: io::Cursor::default() }
    }

    /// Makes more bytes ready, unless they are all part of one number. Returns false at the end of the input.
    fn refill(&mut self) -> io::Result<bool> {
        const LONGEST_NUMBER: usize = 1 << 20;
        let bytes = self.input.fill_buf()?;
        let mut out = Vec::with_capacity(bytes.len());
        let end_number = |number: &mut String, out: &mut Vec<u8>| {
            if is_long_integer(number) {
                *number = format!("\"{MARK}{number}\"");
            }
            out.extend(number.as_bytes());
            number.clear();
        };
        for &byte in bytes {
            let is_in_number = byte.is_ascii_digit() || b"+-.eE".contains(&byte);
            if matches!(self.place, Place::Outside) && is_in_number {
                self.number.push(byte.into());
                continue;
            }
            end_number(&mut self.number, &mut out);
            out.push(byte);
            self.place = match (self.place, byte) {
                (Place::Outside, b'"') | (Place::AfterBackslash, _) => Place::InString,
                (Place::InString, b'"') => Place::Outside,
                (Place::InString, b'\\') => Place::AfterBackslash,
                (place, _) => place,
            };
        }
        let length = bytes.len();
        if length == 0 {
            end_number(&mut self.number, &mut out);
        }
        if self.number.len() > LONGEST_NUMBER {
            return Err(io::Error::other(format!("a number has more than {LONGEST_NUMBER} digits")));
        }
        self.input.consume(length);
        let has_more = length > 0 || !out.is_empty();
        self.ready = io::Cursor::new(out);
        Ok(has_more)
    }
}

impl<R: BufRead> Read for Marking<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.ready.fill_buf()?.is_empty() && self.refill()? {}
        self.ready.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;

    use super::*;

    #[test]
    fn long_integers_come_back_and_nothing_else_changes() {
        let text = concat!(
            r#"{"a":[123456789012345678901234,-9223372036854775809,18446744073709551615,1.5,true],"#,
            r#""b":"\" 123456789012345678901234 \\","c":18446744073709551616}"#
        );
        let value: Value = parse(text.as_bytes()).unwrap();
        assert_eq!(to_string(&value), text);
        assert_eq!(long_integer(&value["c"]), Some("18446744073709551616"));
        assert_eq!(rounded(value.clone()), serde_json::from_str::<Value>(text).unwrap());
        let byte_by_byte = Marking::new(BufReader::with_capacity(1, text.as_bytes()));
        assert_eq!(serde_json::from_reader::<_, Value>(byte_by_byte).unwrap(), value);
        assert_eq!(to_text(&parse(b"123456789012345678901234").unwrap()), "123456789012345678901234");
    }
}
