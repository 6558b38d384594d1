//! Resolves references and combinations, until each alternative is a plain type with plain limits.
//!
//! The unit of work is a list of parts that one value must satisfy together. `$ref` and `allOf` add to the list, and
//! `enum`, `anyOf` and `oneOf` fork it.

mod array;
mod object;

use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::number::{Limits, Number};
use super::part::{self, Part, shortened};
use super::shape::{RuleId, Rules, Shape};
use super::text::{Patterns, Text};
use crate::Error;

const MAX_DEPTH: usize = 1000;
const MAX_STEPS: usize = 4_000_000;
const FORKS: [&str; 4] = ["const", "enum", "anyOf", "oneOf"];

/// A set of JSON types, one bit each.
type Types = u8;
const NULL: Types = 1;
const BOOLEAN: Types = 2;
const INTEGER: Types = 4;
const FRACTION: Types = 8;
const STRING: Types = 16;
const ARRAY: Types = 32;
const OBJECT: Types = 64;
const ANY: Types = 127;

pub(super) fn resolve(schema: &Value) -> Result<Rules, Error> {
    let mut resolver = Resolver {
        document: schema,
        alternatives: Vec::new(),
        known: FxHashMap::default(),
        patterns: Patterns::default(),
        depth: 0,
        steps: 0,
    };
    match resolver.rule(&[Part::root(schema)])? {
        Some(root) => Ok(Rules { alternatives: resolver.alternatives, root }),
        None => Err(Error::constraint("no JSON value is valid under this schema")),
    }
}

struct Resolver<'a> {
    document: &'a Value,
    alternatives: Vec<Vec<Shape>>,
    /// The rule for each list of parts. One that is still being resolved counts as possible.
    known: FxHashMap<Vec<(*const Value, bool, bool)>, Option<RuleId>>,
    patterns: Patterns,
    depth: usize,
    steps: usize,
}

impl<'a> Resolver<'a> {
    /// The rule for values that satisfy all `schemas`, or `None` if there are none.
    fn rule(&mut self, schemas: &[Part<'a>]) -> Result<Option<RuleId>, Error> {
        let mut parts = self.flattened(schemas)?;
        let mut seen = FxHashSet::default();
        parts.retain(|part| seen.insert(part.identity()));
        let key: Vec<_> = parts.iter().map(|part| part.identity()).collect();
        if let Some(&known) = self.known.get(&key) {
            return Ok(known);
        }
        let id = self.alternatives.len();
        self.alternatives.push(Vec::new());
        self.known.insert(key.clone(), Some(id));
        self.alternatives[id] = self.shapes(&parts, 0, ANY)?;
        let rule = if self.alternatives[id].is_empty() { None } else { Some(id) };
        self.known.insert(key, rule);
        Ok(rule)
    }

    /// Runs one level deeper, within the limits on depth and work.
    fn nested<T>(&mut self, steps: usize, work: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        self.steps += steps;
        if self.depth == MAX_DEPTH {
            return Err(Error::constraint(format!("the schema and its `$ref`s nest more than {MAX_DEPTH} deep")));
        }
        if self.steps > MAX_STEPS {
            return Err(Error::constraint("the schema has too many combinations of its alternatives"));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn flattened(&mut self, schemas: &[Part<'a>]) -> Result<Vec<Part<'a>>, Error> {
        let mut parts = Vec::new();
        for &schema in schemas {
            self.flatten(schema, &mut parts)?;
        }
        Ok(parts)
    }

    /// Adds `schema`, and all that its `$ref` and `allOf` bring in, in the order in which they list properties.
    fn flatten(&mut self, schema: Part<'a>, parts: &mut Vec<Part<'a>>) -> Result<(), Error> {
        let mut own = if schema.restricts()? { Some(schema) } else { None };
        let keywords = schema.value.as_object().filter(|_| !schema.is_constant);
        for keyword in keywords.into_iter().flat_map(|keywords| keywords.keys()) {
            let included = match keyword.as_str() {
                "$ref" => std::slice::from_ref(self.referent(schema.string("$ref")?.unwrap_or_default())?),
                "allOf" => schema.list("allOf")?.map_or(&[][..], Vec::as_slice),
                "properties" => {
                    parts.extend(own.take());
                    continue;
                }
                _ => continue,
            };
            for value in included {
                self.nested(1, |resolver| resolver.flatten(schema.inner(value), parts))?;
            }
        }
        parts.extend(own);
        Ok(())
    }

    fn referent(&self, reference: &str) -> Result<&'a Value, Error> {
        let pointer = if reference == "#/" { Some("") } else { reference.strip_prefix('#') };
        let decoded = pointer.map(|pointer| percent_encoding::percent_decode_str(pointer).decode_utf8_lossy());
        let found = decoded.and_then(|pointer| self.document.pointer(&pointer));
        found.ok_or_else(|| Error::constraint(format!("the `$ref` {reference:?} is not a path inside this schema")))
    }

    /// The shapes of `types` that satisfy `parts`. Each part has a slot for each of `FORKS`, and those before
    /// `first_slot` have been taken already.
    fn shapes(&mut self, parts: &[Part<'a>], first_slot: usize, types: Types) -> Result<Vec<Shape>, Error> {
        self.nested(1 + parts.len(), |resolver| {
            for slot in first_slot..parts.len() * FORKS.len() {
                if parts[slot / FORKS.len()].get(FORKS[slot % FORKS.len()]).is_some() {
                    return resolver.fork(parts, slot, types);
                }
            }
            resolver.plain_shapes(parts, types)
        })
    }

    fn fork(&mut self, parts: &[Part<'a>], slot: usize, types: Types) -> Result<Vec<Shape>, Error> {
        let part = parts[slot / FORKS.len()];
        let keyword = FORKS[slot % FORKS.len()];
        let options = match keyword {
            "const" => std::slice::from_ref(&part.value[keyword]),
            _ => part.list(keyword)?.map_or(&[][..], Vec::as_slice),
        };
        let is_constant = matches!(keyword, "const" | "enum");
        let mut branches = Vec::new();
        for value in options {
            branches.push(self.flattened(&[Part { value, is_constant, ..part }])?);
        }
        let mut shapes = Vec::new();
        for branch in &branches {
            shapes.extend(self.shapes(&[parts, branch].concat(), slot + 1, types)?);
        }
        // A long list of constants, each with its title, needs no comparing pair by pair.
        let are_distinct_constants = distinct_literals(&shapes).is_some_and(|values| values.len() == shapes.len());
        if keyword == "oneOf" && !are_distinct_constants && !parts.iter().any(|part| part.is_rival) {
            self.check_distinct(parts, &branches, slot, types)?;
        }
        Ok(shapes)
    }

    /// `oneOf` is `anyOf` if what each branch generates satisfies no other branch.
    fn check_distinct(
        &mut self,
        parts: &[Part<'a>],
        branches: &[Vec<Part<'a>>],
        slot: usize,
        types: Types,
    ) -> Result<(), Error> {
        for (own, branch) in branches.iter().enumerate() {
            for (other, rival) in branches.iter().enumerate().filter(|&(other, _)| other != own) {
                let mut both = [parts, branch].concat();
                both.extend(rival.iter().map(|&part| Part { is_rival: true, ..part }));
                if !self.shapes(&both, slot + 1, types)?.is_empty() {
                    return Err(Error::constraint(format!(
                        "a value may satisfy both branch {} and branch {} of a `oneOf`; use `anyOf` if that is fine",
                        own + 1,
                        other + 1
                    )));
                }
            }
        }
        Ok(())
    }

    fn plain_shapes(&mut self, parts: &[Part<'a>], mut types: Types) -> Result<Vec<Shape>, Error> {
        for &part in parts {
            types &= types_of(part)?;
        }
        let mut shapes = Vec::new();
        if types & ARRAY != 0 {
            shapes.extend(self.array(parts)?);
        }
        if types & OBJECT != 0 {
            shapes.extend(self.object(parts)?);
        }
        if types & !(ARRAY | OBJECT) == 0 {
            return Ok(shapes);
        }
        if let Some(constant) = parts.iter().find(|part| part.is_constant) {
            if self.admits(parts, constant.value)? {
                shapes.push(Shape::Literal(constant.value.clone()));
            }
            return Ok(shapes);
        }
        if types & NULL != 0 {
            shapes.push(Shape::Literal(Value::Null));
        }
        if types & BOOLEAN != 0 {
            shapes.extend([Shape::Literal(true.into()), Shape::Literal(false.into())]);
        }
        if types & INTEGER != 0 {
            shapes.extend(Limits::of(parts)?.shape(types & FRACTION == 0)?);
        }
        if types & STRING != 0 {
            let text = text_of(parts)?;
            if !text.is_impossible()? {
                shapes.push(Shape::Text(text));
            }
        }
        Ok(shapes)
    }

    /// Whether `scalar`, which has a type that `parts` allow, meets their other keywords.
    fn admits(&mut self, parts: &[Part], scalar: &Value) -> Result<bool, Error> {
        if parts.iter().any(|part| part.is_constant && !are_equal(part.value, scalar)) {
            return Ok(false);
        }
        match (Number::of(scalar), scalar.as_str()) {
            (Some(number), _) if number.may_be_rounded() => {
                Err(Error::constraint(format!("the constant {scalar} is too large to be read exactly")))
            }
            (Some(number), _) => Ok(Limits::of(parts)?.admits(number)),
            (_, Some(text)) => self.patterns.admits(&text_of(parts)?, text),
            _ => Ok(true),
        }
    }
}

/// For JSON Schema, 1 and 1.0 are one value.
fn are_equal(a: &Value, b: &Value) -> bool {
    match (Number::of(a), Number::of(b)) {
        (Some(a), Some(b)) => a.compare(b).is_eq(),
        _ => a == b,
    }
}

/// The values of `shapes`, each once, if all are literals.
fn distinct_literals(shapes: &[Shape]) -> Option<Vec<Value>> {
    let mut values = Vec::new();
    let mut seen = FxHashSet::default();
    for shape in shapes {
        let Shape::Literal(value) = shape else { return None };
        let real = value.as_f64().filter(|_| value.is_f64());
        if seen.insert(real.map_or_else(|| value.to_string(), |real| (real + 0.0).to_string())) {
            values.push(value.clone());
        }
    }
    Some(values)
}

fn types_of(part: Part) -> Result<Types, Error> {
    if part.is_constant {
        return Ok(match part.value {
            Value::Null => NULL,
            Value::Bool(_) => BOOLEAN,
            Value::Number(_) if Number::of(part.value).is_some_and(Number::is_whole) => INTEGER,
            Value::Number(_) => FRACTION,
            Value::String(_) => STRING,
            Value::Array(_) => ARRAY,
            Value::Object(_) => OBJECT,
        });
    }
    let names = match part.get("type") {
        None => return Ok(if part.is_nothing() { 0 } else { ANY }),
        Some(Value::Array(names)) => names.as_slice(),
        Some(name) => std::slice::from_ref(name),
    };
    let mut types = 0;
    for name in names {
        types |= match name.as_str() {
            Some("null") => NULL,
            Some("boolean") => BOOLEAN,
            Some("integer") => INTEGER,
            Some("number") => INTEGER | FRACTION,
            Some("string") => STRING,
            Some("array") => ARRAY,
            Some("object") => OBJECT,
            _ => return Err(Error::constraint(format!("{} is not a type of JSON Schema", shortened(name)))),
        };
    }
    Ok(types)
}

fn text_of(parts: &[Part]) -> Result<Text, Error> {
    let length = part::count(parts, "minLength", "maxLength")?;
    let mut text = Text { shortest: length.least, longest: length.most, patterns: Vec::new(), formats: Vec::new() };
    for part in parts {
        text.patterns.extend(part.string("pattern")?.map(String::from));
        text.formats.extend(part.string("format")?.map(String::from));
    }
    Ok(text)
}
