//! Reads values as Python and Gemma 4 write them, which is JSON with other quotes, other words and bare keys.

use serde_json::{Map, Value};

const GEMMA_QUOTE: &str = "<|\"|>";
const MAX_DEPTH: usize = 64;

/// The text that is still to be read.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a str,
}

impl<'a> Cursor<'a> {
    /// Passes over white space, and over `expected` if that comes next.
    pub fn eat(&mut self, expected: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(expected).map(|rest| self.rest = rest).is_some()
    }

    pub fn expect(&mut self, expected: &str) -> Option<()> {
        self.eat(expected).then_some(())
    }

    /// The text before `end`, which is passed over too.
    pub fn until(&mut self, end: &str) -> Option<&'a str> {
        let (before, rest) = self.rest.split_once(end)?;
        self.rest = rest;
        Some(before)
    }

    /// A name or a number.
    pub fn word(&mut self) -> Option<&'a str> {
        self.rest = self.rest.trim_start();
        let end =
            self.rest.find(|next: char| !next.is_alphanumeric() && !"_-+.".contains(next)).unwrap_or(self.rest.len());
        let (word, rest) = self.rest.split_at(end);
        self.rest = rest;
        Some(word).filter(|word| !word.is_empty())
    }

    pub fn json(&mut self) -> Option<Value> {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter();
        let value = values.next()?.ok()?;
        self.rest = &self.rest[values.byte_offset()..];
        Some(value)
    }

    pub fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            return None;
        }
        if self.eat("{") {
            return self.fields("}", depth).map(Value::Object);
        }
        if self.eat("[") {
            let mut items = Vec::new();
            while !self.eat("]") {
                items.push(self.value(depth + 1)?);
                self.eat(",");
            }
            return Some(items.into());
        }
        if let Some(text) = self.string() {
            return Some(text.into());
        }
        match self.word()? {
            "True" => Some(true.into()),
            "False" => Some(false.into()),
            "None" => Some(Value::Null),
            word => serde_json::from_str(word).ok(),
        }
    }

    /// Keys with `:` or `=` and their values, up to `end`.
    pub fn fields(&mut self, end: &str, depth: usize) -> Option<Map<String, Value>> {
        let mut fields = Map::new();
        while !self.eat(end) {
            let key = self.string().or_else(|| self.word().map(String::from))?;
            self.expect(":").or_else(|| self.expect("="))?;
            fields.insert(key, self.value(depth + 1)?);
            self.eat(",");
        }
        Some(fields)
    }

    fn string(&mut self) -> Option<String> {
        if self.eat(GEMMA_QUOTE) {
            return self.until(GEMMA_QUOTE).map(String::from);
        }
        let quote = self.rest.chars().next().filter(|first| ['"', '\''].contains(first))?;
        // The same text in JSON's quotes, whose escapes are Python's usual ones.
        let mut json = String::from('"');
        let mut characters = self.rest[1..].chars();
        loop {
            match characters.next()? {
                character if character == quote => break,
                '\\' => match characters.next()? {
                    '\'' => json.push('\''),
                    escaped => json.extend(['\\', escaped]),
                },
                '"' => json += "\\\"",
                '\n' => json += "\\n",
                character => json.push(character),
            }
        }
        self.rest = characters.as_str();
        serde_json::from_str(&(json + "\"")).ok()
    }
}
