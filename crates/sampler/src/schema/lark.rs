//! Writes resolved rules as a Lark grammar.

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::shape::{Array, Count, Object, RuleId, Rules, Set, Shape};
use crate::Error;

/// llguidance numbers its symbols with 16 bits, and slows down long before they run out.
const MAX_RULES: usize = 20_000;
/// A set that takes more rules than this to come in any order comes in the order of its list.
const MAX_SUBSETS: usize = 1024;
/// Free white space would let a model stall for ever.
const SEPARATORS: &str = "COMMA: /, ?/\nCOLON: /: ?/\n";
const EMPTY: &str = "\"\"";

pub(super) fn write(rules: &Rules) -> Result<String, Error> {
    let mut writer = Writer::default();
    let root = writer.value(rules.root);
    writer.text = format!("start: {root}\n{SEPARATORS}");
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

#[derive(Default)]
struct Writer {
    text: String,
    /// The name under which each body has been written.
    names: FxHashMap<String, String>,
    wanted: FxHashSet<RuleId>,
    waiting: Vec<RuleId>,
}

impl Writer {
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

    fn choice(&mut self, shapes: &[Shape]) -> Result<String, Error> {
        let mut options = Vec::new();
        let mut lexemes = Vec::new();
        for shape in shapes {
            match shape {
                Shape::Literal(value) => lexemes.push(literal(value)),
                Shape::Number(terminal) => lexemes.push(terminal.clone()),
                Shape::Multiple(schema) => options.push(self.rule(format!("%json {schema}"))?),
                Shape::Text(text) => options.push(self.rule(format!("%json {}", text.to_schema()))?),
                Shape::Array(array) => options.push(format!("\"[\" {} \"]\"", self.array(array)?)),
                Shape::Set(set) => options.push(format!("\"[\" {} \"]\"", self.set(set)?)),
                Shape::Object(object) => options.push(format!("\"{{\" {} \"}}\"", self.object(object)?)),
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
            rest = self.rule(format!("({}{item} {rest}){or_end}", comma_after(index)))?;
        }
        Ok(rest)
    }

    /// As many of `item` as bring `written` entries within `count`.
    fn repeated(&mut self, item: &str, count: Count, written: usize) -> Result<String, Error> {
        if written >= count.most {
            return Ok(EMPTY.into());
        }
        let least = count.least.saturating_sub(written + 1);
        let further = match count.most {
            usize::MAX => format!("(COMMA {item}){{{least},}}"),
            most if most == written + 1 => String::new(),
            most => format!("(COMMA {item}){{{least},{}}}", most - written - 1),
        };
        let or_end = if written >= count.least { "?" } else { "" };
        self.rule(format!("({}{item} {further}){or_end}", comma_after(written)))
    }

    fn object(&mut self, object: &Object) -> Result<String, Error> {
        let mut entries = Vec::new();
        for property in &object.listed {
            let symbols = format!("{} COLON {}", literal(&property.name.as_str().into()), self.value(property.value));
            entries.push(Entry { symbols, is_required: property.is_required });
        }
        let mut free = Vec::new();
        for property in &object.free {
            let key = self.rule(format!("%json {}", property.key.to_schema()))?;
            free.push(format!("{key} COLON {}", self.value(property.value)));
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
                    options.push(format!("{}{} {rest}", comma_after(written), entry.symbols));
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
        let values: Vec<_> = set.values.iter().map(literal).collect();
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
                options.push(format!("{}{value} {rest}", comma_after(used.len())));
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

fn comma_after(written: usize) -> &'static str {
    if written == 0 { "" } else { "COMMA " }
}

/// A Lark string for the JSON text of `value`.
fn literal(value: &Value) -> String {
    Value::from(value.to_string()).to_string().replace('\u{7f}', "\\u007f")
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
