//! Values as JSON, Python and Gemma 4 write them, in a text that may still grow.
//!
//! Where the text ends inside a value, the value gets [`OPEN`] or [`PENDING`] at that place. Whatever is then done to it,
//! its JSON up to that character is the beginning of what the whole value's will be.

use serde::Deserialize;
use serde_json::{Map, Value};

/// Ends a string that will go on. Unicode reserves these two characters for a program's own use.
pub(super) const OPEN: char = '\u{fdd3}';
/// A string of only this stands for a key or a value of which nothing is known yet.
pub(super) const PENDING: char = '\u{fdd4}';
const MAX_DEPTH: usize = 64;

/// How a text differs from JSON.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Dialect {
    /// A key is any text before a colon.
    unquoted_keys: bool,
    /// What opens and closes a string without escapes.
    string_delims: Vec<[String; 2]>,
    #[serde(skip)]
    is_python: bool,
}

pub(super) static PYTHON: Dialect = Dialect { unquoted_keys: false, string_delims: Vec::new(), is_python: true };

/// Its methods give `None` for a text that is malformed whatever follows.
pub(super) struct Cursor<'a> {
    pub rest: &'a str,
    /// Whether the text has ended inside a value.
    pub is_unfinished: bool,
    dialect: &'a Dialect,
    may_grow: bool,
}

fn pending() -> Value {
    PENDING.to_string().into()
}

/// The value that all of `text` is.
pub(super) fn parse(text: &str, dialect: &Dialect) -> Option<Value> {
    let mut cursor = Cursor::new(text, dialect, false);
    cursor.value(0).filter(|_| !cursor.is_unfinished && cursor.rest.trim().is_empty())
}

impl<'a> Cursor<'a> {
    pub fn new(text: &'a str, dialect: &'a Dialect, may_grow: bool) -> Self {
        Self { rest: text, is_unfinished: false, dialect, may_grow }
    }

    fn is_json(&self) -> bool {
        !self.dialect.is_python && !self.dialect.unquoted_keys && self.dialect.string_delims.is_empty()
    }

    /// Passes over white space, and over `expected` if that comes next.
    fn eat(&mut self, expected: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    /// Passes over white space, and notes if the text ends there or inside a string's opening delimiter.
    fn runs_out(&mut self) -> bool {
        self.rest = self.rest.trim_start();
        let is_begun = |[open, _]: &[String; 2]| open.len() > self.rest.len() && open.starts_with(self.rest);
        self.is_unfinished |= self.rest.is_empty() || self.dialect.string_delims.iter().any(is_begun);
        self.is_unfinished
    }

    /// A name or a number.
    fn word(&mut self) -> &'a str {
        let end = self.rest.find(|next: char| !next.is_alphanumeric() && !"_-+.".contains(next));
        self.is_unfinished |= end.is_none() && self.may_grow;
        let (word, rest) = self.rest.split_at(end.unwrap_or(self.rest.len()));
        self.rest = rest;
        word
    }

    pub fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.runs_out() {
            return Some(pending());
        }
        if self.eat("{") {
            return self.fields("}", depth, Self::key).map(Value::Object);
        }
        if self.eat("[") {
            return self.items("]", |cursor| cursor.value(depth + 1)).map(Value::Array);
        }
        if self.dialect.is_python && self.eat("(") {
            return self.items(")", |cursor| cursor.value(depth + 1)).map(Value::Array);
        }
        if self.is_at_string() {
            return self.string().map(Value::String);
        }
        match self.word() {
            _ if self.is_unfinished => Some(pending()),
            word @ ("True" | "False") if !self.is_json() => Some((word == "True").into()),
            "None" if !self.is_json() => Some(Value::Null),
            word => crate::json::parse(word.as_bytes()).ok(),
        }
    }

    /// Python's `[NAME(KEY=VALUE), ...]`, as a list of objects with a name and arguments. It may hold such objects too.
    pub fn calls(&mut self) -> Option<Value> {
        if self.runs_out() {
            return Some(vec![pending()].into());
        }
        self.eat("[").then_some(())?;
        let call = |cursor: &mut Self| {
            if cursor.rest.starts_with('{') {
                return cursor.value(0);
            }
            let name = cursor.word();
            if cursor.runs_out() {
                return Some(pending());
            }
            (!name.is_empty() && cursor.eat("(")).then_some(())?;
            Some(serde_json::json!({"name": name, "arguments": cursor.fields(")", 0, Self::keyword)?}))
        };
        self.items("]", call).map(Value::Array)
    }

    /// What `item` reads, between commas and up to `end`.
    fn items(&mut self, end: &str, mut item: impl FnMut(&mut Self) -> Option<Value>) -> Option<Vec<Value>> {
        let mut items = Vec::new();
        while !self.is_unfinished && !self.eat(end) {
            if !items.is_empty() && !self.runs_out() {
                self.eat(",").then_some(())?;
                if !self.is_json() && self.eat(end) {
                    break;
                }
            }
            items.push(if self.runs_out() { pending() } else { item(self)? });
        }
        Some(items)
    }

    /// Each `key` with its value, up to `end`.
    fn fields(&mut self, end: &str, depth: usize, key: fn(&mut Self) -> Option<String>) -> Option<Map<String, Value>> {
        let mut fields = Map::new();
        let entries = self.items(end, |cursor| {
            let name = key(cursor)?;
            if cursor.is_unfinished {
                return Some(pending());
            }
            fields.insert(name, cursor.value(depth + 1)?);
            Some(Value::Null)
        })?;
        if entries.last().is_some_and(Value::is_string) {
            fields.insert(PENDING.into(), Value::Null);
        }
        Some(fields)
    }

    /// A key and the colon after it.
    fn key(&mut self) -> Option<String> {
        let key = if self.is_at_string() {
            self.string()?
        } else if self.dialect.unquoted_keys {
            let (key, rest) = self.rest.split_at(self.rest.find(':').unwrap_or(self.rest.len()));
            self.rest = rest;
            key.trim().into()
        } else {
            return None;
        };
        (self.runs_out() || self.eat(":")).then_some(key)
    }

    /// The name of an argument and the sign after it.
    fn keyword(&mut self) -> Option<String> {
        let (name, rest) =
            self.rest.split_at(self.rest.find(['=', ',', '(', ')', '\'', '"']).unwrap_or(self.rest.len()));
        self.rest = rest;
        (self.runs_out() || self.eat("=")).then(|| name.trim().into())
    }

    fn is_at_string(&self) -> bool {
        let is_delimited = self.dialect.string_delims.iter().any(|[open, _]| self.rest.starts_with(open));
        is_delimited || self.rest.starts_with('"') || self.dialect.is_python && self.rest.starts_with('\'')
    }

    fn string(&mut self) -> Option<String> {
        let Some([open, close]) = self.dialect.string_delims.iter().find(|[open, _]| self.rest.starts_with(open))
        else {
            return self.quoted();
        };
        let inside = &self.rest[open.len()..];
        if let Some((text, rest)) = inside.split_once(close) {
            self.rest = rest;
            return Some(text.into());
        }
        let begun = inside.char_indices().map(|(place, _)| place).find(|&place| close.starts_with(&inside[place..]));
        Some(self.left_open(inside[..begun.unwrap_or(inside.len())].into()))
    }

    fn left_open(&mut self, mut text: String) -> String {
        self.rest = "";
        self.is_unfinished = true;
        text.push(OPEN);
        text
    }

    fn quoted(&mut self) -> Option<String> {
        let quote = self.rest.chars().next()?;
        let mut rest = &self.rest[1..];
        let mut text = String::new();
        while let Some(character) = rest.chars().next() {
            rest = &rest[character.len_utf8()..];
            match character {
                '\\' => match self.escape(rest)? {
                    Escape::Unfinished => break,
                    Escape::Of(character, length) => {
                        text.push(character);
                        rest = &rest[length..];
                    }
                },
                // LFM2.5's template writes a quote inside a string as it is, so only what follows shows the end.
                _ if character == quote => match rest.trim_start().chars().next().filter(|_| self.dialect.is_python) {
                    None if self.dialect.is_python && self.may_grow => break,
                    Some(next) if !",:)]}".contains(next) => text.push(quote),
                    _ => {
                        self.rest = rest;
                        return Some(text);
                    }
                },
                '\0'..' ' if self.is_json() => return None,
                _ => text.push(character),
            }
        }
        Some(self.left_open(text))
    }

    /// What a backslash stands for that `rest` follows.
    fn escape(&self, rest: &str) -> Option<Escape> {
        const SIMPLE: [(char, char); 7] =
            [('n', '\n'), ('t', '\t'), ('r', '\r'), ('b', '\x08'), ('f', '\x0c'), ('\\', '\\'), ('"', '"')];
        let is_python = self.dialect.is_python;
        let Some(letter) = rest.chars().next() else { return Some(Escape::Unfinished) };
        let length = match letter {
            _ if let Some(&(_, meaning)) = SIMPLE.iter().find(|(known, _)| *known == letter) => {
                return Some(Escape::Of(meaning, 1));
            }
            '/' => return Some(Escape::Of('/', 1)),
            '\'' if is_python => return Some(Escape::Of('\'', 1)),
            // The first half of a surrogate pair needs the second.
            'u' if matches!(rest.as_bytes(), [_, b'd' | b'D', b'8' | b'9' | b'a' | b'A' | b'b' | b'B', ..]) => 11,
            'u' => 5,
            'x' if is_python => 3,
            'U' if is_python => 9,
            _ => 0,
        };
        let may_be_digits = rest.chars().skip(1).all(|next| next.is_ascii_hexdigit() || "\\u".contains(next));
        if rest.len() < length && may_be_digits {
            return Some(Escape::Unfinished);
        }
        let decode = |code: &str| match letter {
            'u' => serde_json::from_str(&format!("\"\\{code}\"")).ok(),
            _ => char::from_u32(u32::from_str_radix(code.get(1..)?, 16).ok()?),
        };
        // Python keeps a backslash that begins no escape.
        rest.get(..length)
            .and_then(decode)
            .map(|meaning| Escape::Of(meaning, length))
            .or(is_python.then_some(Escape::Of('\\', 0)))
    }
}

enum Escape {
    /// A character, and the bytes after the backslash that spell it.
    Of(char, usize),
    Unfinished,
}
