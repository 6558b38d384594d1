//! Writes resolved rules as a Lark grammar.

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::raw_text;
use super::shape::{Array, Count, Object, RuleId, Rules, Set, Shape};
use super::text::Text;
use crate::Error;
use crate::spelling::{Controls, Syntax, quoted, without};

/// llguidance numbers its symbols with 16 bits, and slows down long before they run out.
const MAX_RULES: usize = 20_000;
/// A set that takes more rules than this to come in any order comes in the order of its list.
const MAX_SUBSETS: usize = 1024;
/// Free white space would let a model stall for ever.
const SEPARATORS: &str = "COMMA: /, ?/\nCOLON: /: ?/\n";
const EMPTY: &str = "\"\"";

/// What a JSON string can hold without an escape, and what a key without quotes may have.
const UNESCAPED: &str = r#"[^"\\\x00-\x1f]"#;
const IN_BARE_KEY: &str = "[A-Za-z0-9_.$-]";

pub(super) fn write(rules: &Rules, syntax: &Syntax, controls: &Controls) -> Result<String, Error> {
    let text = SEPARATORS.into();
    let (names, wanted) = Default::default();
    let mut writer = Writer { rules, syntax, controls, comma: "COMMA", text, names, wanted, waiting: Vec::new() };
    let root = match syntax {
        Syntax::Json | Syntax::BareKeys(_) => writer.value(rules.root),
        Syntax::Python | Syntax::Tags(_) => writer.arguments()?,
    };
    writer.text.insert_str(0, &format!("start: {root}\n"));
    while let Some(id) = writer.waiting.pop() {
        let body = writer.choice(&rules.alternatives[id])?;
        writer.text += &format!("value_{id}: {body}\n");
    }
    Ok(writer.text)
}

/// One of the entries of an object or a set, which come in order.
struct Entry {
    symbols: String,
    is_required: bool,
}

enum Key<'a> {
    Named(&'a str),
    /// Any that the model chooses within these limits.
    Free(&'a Text),
}

struct Writer<'a> {
    rules: &'a Rules,
    syntax: &'a Syntax,
    controls: &'a Controls,
    /// What stands between two entries. Tags have nothing there.
    comma: &'static str,
    text: String,
    /// The name under which each body has been written.
    names: FxHashMap<String, String>,
    wanted: FxHashSet<RuleId>,
    waiting: Vec<RuleId>,
}

impl Writer<'_> {
    /// The name of a resolved rule, which will be written in its turn.
    fn value(&mut self, id: RuleId) -> String {
        if self.wanted.insert(id) {
            self.waiting.push(id);
        }
        format!("value_{id}")
    }

    fn rule(&mut self, body: String) -> Result<String, Error> {
        self.define("rule", body)
    }

    /// Lark takes a name in capitals for one lexeme.
    fn terminal(&mut self, body: String) -> Result<String, Error> {
        self.define("TERMINAL", format!("({body})"))
    }

    fn define(&mut self, prefix: &str, body: String) -> Result<String, Error> {
        if let Some(name) = self.names.get(&body) {
            return Ok(name.clone());
        }
        if self.names.len() + self.wanted.len() > MAX_RULES {
            return Err(too_large());
        }
        let name = format!("{prefix}_{}", self.names.len());
        self.text += &format!("{name}: {body}\n");
        self.names.insert(body, name.clone());
        Ok(name)
    }

    fn comma_after(&self, written: usize) -> &'static str {
        if written == 0 { "" } else { self.comma }
    }

    /// The symbols for a null, a boolean, a number or a string.
    fn literal(&self, value: &Value) -> String {
        match (self.syntax, value) {
            (Syntax::Python, Value::Null) => quoted("None"),
            (Syntax::Python, Value::Bool(is_true)) => quoted(if *is_true { "True" } else { "False" }),
            (Syntax::BareKeys(quote), Value::String(text)) => self.controls.literal(&format!("{quote}{text}{quote}")),
            _ => quoted(&value.to_string()),
        }
    }

    fn string(&mut self, text: &Text) -> Result<String, Error> {
        match self.syntax {
            Syntax::BareKeys(quote) => Ok(format!("{} {}", self.controls.literal(quote), self.raw_until(text, quote)?)),
            _ if text.looks_ahead() => self.terminal(format!(r#""\"" {} "\"""#, raw_text::terminal(text, UNESCAPED)?)),
            _ => self.rule(format!("%json {}", text.to_schema())),
        }
    }

    /// The symbols for a string as it is, and then `end`. The lexer never goes back, so both are one terminal if they can be.
    fn raw_until(&mut self, text: &Text, end: &str) -> Result<String, Error> {
        let body = format!("({} & {})", raw_text::terminal(text, "(?s:.)")?, without(&[end.trim()]));
        Ok(match self.controls.split(end) {
            ("", rest) => format!("{} {rest}", self.terminal(body)?),
            (start, rest) => format!("{} {rest}", self.terminal(format!("{body} {}", quoted(start)))?),
        })
    }

    /// The root as the arguments of a call, which have no braces around them.
    fn arguments(&mut self) -> Result<String, Error> {
        self.comma = if *self.syntax == Syntax::Python { "COMMA" } else { "" };
        let objects = self.rules.alternatives[self.rules.root].iter().filter_map(|shape| match shape {
            Shape::Object(object) => Some(self.object(object, true)),
            _ => None,
        });
        let options = objects.collect::<Result<Vec<_>, _>>()?;
        self.comma = "COMMA";
        if options.is_empty() { Err(Error::constraint("its arguments are no object")) } else { Ok(options.join(" | ")) }
    }

    /// The value of a tag, and then the tag's `end`.
    fn value_of_tag(&mut self, id: RuleId, end: &str) -> Result<String, Error> {
        let comma = std::mem::replace(&mut self.comma, "COMMA");
        let mut options = Vec::new();
        for shape in &self.rules.alternatives[id] {
            options.push(match shape {
                Shape::Literal(Value::String(text)) => self.controls.literal(&format!("{text}{end}")),
                Shape::Text(text) => self.raw_until(text, end)?,
                _ => format!("({}) {}", self.choice(std::slice::from_ref(shape))?, self.controls.literal(end)),
            });
        }
        self.comma = comma;
        self.rule(options.join(" | "))
    }

    fn entry(&mut self, key: Key, value: RuleId, is_argument: bool) -> Result<String, Error> {
        let (before, after) = match self.syntax {
            Syntax::Tags([before, after, _]) if is_argument => (before.as_str(), after.as_str()),
            Syntax::Python if is_argument => ("", "="),
            // A colon would end the key.
            Syntax::BareKeys(quote) if matches!(key, Key::Named(name) if name.contains(':')) => {
                (quote.as_str(), &*format!("{quote}:"))
            }
            Syntax::BareKeys(_) => ("", ":"),
            _ => {
                let key = match key {
                    Key::Named(name) => quoted(&Value::from(name).to_string()),
                    Key::Free(text) => self.string(text)?,
                };
                return Ok(format!("{key} COLON {}", self.value(value)));
            }
        };
        let key = match key {
            Key::Named(name) => self.controls.literal(&format!("{before}{name}{after}")),
            Key::Free(text) => {
                let free = self.terminal(raw_text::terminal(
                    &Text { shortest: text.shortest.max(1), ..text.clone() },
                    IN_BARE_KEY,
                )?)?;
                format!("{} {free} {}", self.controls.literal(before), self.controls.literal(after))
            }
        };
        match self.syntax {
            Syntax::Tags([_, _, end]) => Ok(format!("{key} {}", self.value_of_tag(value, end)?)),
            _ => Ok(format!("{key} {}", self.value(value))),
        }
    }

    fn choice(&mut self, shapes: &[Shape]) -> Result<String, Error> {
        let mut options = Vec::new();
        let mut lexemes = Vec::new();
        for shape in shapes {
            match shape {
                Shape::Literal(value @ Value::String(_)) if matches!(self.syntax, Syntax::BareKeys(_)) => {
                    options.push(self.literal(value));
                }
                Shape::Literal(value) => lexemes.push(self.literal(value)),
                Shape::Number(terminal) => lexemes.push(terminal.clone()),
                Shape::Multiple(schema) => options.push(self.rule(format!("%json {schema}"))?),
                Shape::Text(text) => options.push(self.string(text)?),
                Shape::Array(array) => options.push(format!("\"[\" {} \"]\"", self.array(array)?)),
                Shape::Set(set) => options.push(format!("\"[\" {} \"]\"", self.set(set)?)),
                Shape::Object(object) => options.push(format!("\"{{\" {} \"}}\"", self.object(object, false)?)),
            }
        }
        if !lexemes.is_empty() {
            options.push(self.terminal(lexemes.join(" | "))?);
        }
        if options.is_empty() {
            return Err(Error::constraint("a recursive part of the schema has no valid value"));
        }
        Ok(options.join(" | "))
    }

    fn array(&mut self, array: &Array) -> Result<String, Error> {
        let mut rest = match array.further_items {
            Some(item) => {
                let item = self.value(item);
                self.repeated(&item, array.count, array.first_items.len())?
            }
            None => EMPTY.into(),
        };
        for (index, &item) in array.first_items.iter().enumerate().rev() {
            let item = self.value(item);
            let or_end = if index >= array.count.least { "?" } else { "" };
            rest = self.rule(format!("({} {item} {rest}){or_end}", self.comma_after(index)))?;
        }
        Ok(rest)
    }

    /// As many of `item` as bring `written` entries within `count`.
    fn repeated(&mut self, item: &str, count: Count, written: usize) -> Result<String, Error> {
        if written >= count.most {
            return Ok(EMPTY.into());
        }
        let least = count.least.saturating_sub(written + 1);
        let comma = self.comma;
        let further = match count.most {
            usize::MAX => format!("({comma} {item}){{{least},}}"),
            most if most == written + 1 => String::new(),
            most => format!("({comma} {item}){{{least},{}}}", most - written - 1),
        };
        let or_end = if written >= count.least { "?" } else { "" };
        self.rule(format!("({} {item} {further}){or_end}", self.comma_after(written)))
    }

    /// Its entries, without braces. Those of a call's own object `are_arguments`.
    fn object(&mut self, object: &Object, are_arguments: bool) -> Result<String, Error> {
        let mut listed: Vec<_> = object.listed.iter().collect();
        if matches!(self.syntax, Syntax::BareKeys(_)) {
            listed.sort_by_key(|property| property.name.to_lowercase());
        }
        let mut entries = Vec::new();
        for property in listed {
            let symbols = self.entry(Key::Named(&property.name), property.value, are_arguments)?;
            entries.push(Entry { symbols, is_required: property.is_required });
        }
        let mut free = Vec::new();
        for property in &object.free {
            free.push(self.entry(Key::Free(&property.key), property.value, are_arguments)?);
        }
        let free = if free.is_empty() { None } else { Some(self.rule(free.join(" | "))?) };
        self.in_order(&entries, free.as_deref(), object.count)
    }

    /// Some of `entries` in their order, and then any number of `further`, within `count` in all.
    fn in_order(&mut self, entries: &[Entry], further: Option<&str>, count: Count) -> Result<String, Error> {
        // Beyond this many entries written, the exact number no longer matters.
        let has_maximum = count.most < usize::MAX && (further.is_some() || count.most < entries.len());
        let counted = if has_maximum { count.most } else { count.least.max(1) }.min(entries.len());
        if entries.len() * counted > 4 * MAX_RULES {
            return Err(too_large());
        }
        // For each number written so far, the rule for all that follows, or `None` at a dead end.
        let mut rests = Vec::new();
        for written in 0..=counted {
            rests.push(match further {
                Some(further) => Some(self.repeated(further, count, written)?),
                None if written >= count.least => Some(EMPTY.into()),
                None => None,
            });
        }
        for (index, entry) in entries.iter().enumerate().rev() {
            let mut earlier = vec![None; rests.len()];
            for written in 0..=counted.min(index) {
                let mut options = Vec::new();
                if let Some(rest) = rests[(written + 1).min(counted)].as_ref().filter(|_| written < count.most) {
                    options.push(format!("{} {} {rest}", self.comma_after(written), entry.symbols));
                }
                if !entry.is_required {
                    options.extend(rests[written].clone());
                }
                if !options.is_empty() {
                    earlier[written] = Some(self.rule(options.join(" | "))?);
                }
            }
            rests = earlier;
        }
        Ok(rests.swap_remove(0).expect("an impossible count is found while resolving"))
    }

    fn set(&mut self, set: &Set) -> Result<String, Error> {
        let values: Vec<_> = set.values.iter().map(|value| self.literal(value)).collect();
        if count_subsets(values.len(), set.count.most) <= MAX_SUBSETS {
            return self.in_any_order(&values, set.count, &[], &mut FxHashMap::default());
        }
        let entries: Vec<_> = values.into_iter().map(|symbols| Entry { symbols, is_required: false }).collect();
        self.in_order(&entries, None, set.count)
    }

    /// What may follow the values whose indices are `used`, which ascend.
    fn in_any_order(
        &mut self,
        values: &[String],
        count: Count,
        used: &[usize],
        known: &mut FxHashMap<Vec<usize>, String>,
    ) -> Result<String, Error> {
        if let Some(name) = known.get(used) {
            return Ok(name.clone());
        }
        let mut options = Vec::new();
        if used.len() >= count.least {
            options.push(EMPTY.into());
        }
        for (index, value) in values.iter().enumerate().filter(|_| used.len() < count.most) {
            if let Err(place) = used.binary_search(&index) {
                let mut then_used = used.to_vec();
                then_used.insert(place, index);
                let rest = self.in_any_order(values, count, &then_used, known)?;
                options.push(format!("{} {value} {rest}", self.comma_after(used.len())));
            }
        }
        let name = self.rule(options.join(" | "))?;
        known.insert(used.into(), name.clone());
        Ok(name)
    }
}

fn too_large() -> Error {
    Error::constraint(format!("the schema is too large: its grammar would have more than {MAX_RULES} rules"))
}

/// How many subsets of at most `most` values there are, or some number above `MAX_SUBSETS`.
fn count_subsets(values: usize, most: usize) -> usize {
    let mut total = 1;
    let mut of_this_size = 1;
    for size in 1..=most.min(values) {
        of_this_size = of_this_size * (values + 1 - size) / size;
        total += of_this_size;
        if total > MAX_SUBSETS {
            break;
        }
    }
    total
}
