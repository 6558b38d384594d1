//! Objects: which keys are generated, and what each one's value must satisfy.

use rustc_hash::FxHashSet;
use serde_json::Value;

use super::{Resolver, STRING};
use crate::Error;
use crate::schema::part::{self, Part};
use crate::schema::shape::{FreeProperty, Object, Property, Shape};
use crate::schema::text::{Text, none_of};

/// The names that `part` gives a schema or a constant.
fn described_names(part: Part<'_>) -> Result<Vec<&str>, Error> {
    let properties = if part.is_constant { part.value.as_object() } else { part.map("properties")? };
    Ok(properties.into_iter().flat_map(|properties| properties.keys()).map(String::as_str).collect())
}

fn required_names(part: Part<'_>) -> Result<Vec<&str>, Error> {
    if part.is_constant {
        return described_names(part);
    }
    let names =
        part.typed("required", "a list of names", |names| names.as_array()?.iter().map(Value::as_str).collect());
    Ok(names?.unwrap_or_default())
}

/// The schema for a property that `part` does not describe.
fn additional(part: Part) -> Option<Part> {
    if part.is_constant {
        return Some(part.nothing());
    }
    part.get("additionalProperties").map(|value| part.inner(value))
}

impl<'a> Resolver<'a> {
    /// `None` if no object satisfies `parts`.
    pub(super) fn object(&mut self, parts: &[Part<'a>]) -> Result<Option<Shape>, Error> {
        let own_parts: Vec<_> = parts.iter().copied().filter(|part| !part.is_rival).collect();
        let count = part::count(parts, "minProperties", "maxProperties")?;
        let allowed_keys = self.allowed_keys(parts)?;
        let mut names = Vec::new();
        for &part in &own_parts {
            names.extend(described_names(part)?);
        }
        // A model that may add keys to the listed ones tends to go on for ever, so the schema must ask for that.
        let asks_for_more = |part: &Part| part.get("additionalProperties").or(part.get("patternProperties")).is_some();
        let lists_none = own_parts.iter().all(|part| !part.is_constant && part.get("properties").is_none());
        let is_open = lists_none || own_parts.iter().any(asks_for_more) || count.least > names.len();

        let mut required = FxHashSet::default();
        for &part in parts {
            required.extend(required_names(part)?);
            if is_open || !part.is_rival {
                names.extend(required_names(part)?);
            }
        }
        for key in allowed_keys.iter().filter(|_| is_open) {
            if let Shape::Literal(Value::String(name)) = key {
                names.push(name);
            }
        }
        let mut seen = FxHashSet::default();
        names.retain(|&name| seen.insert(name));

        let mut object = Object { listed: Vec::new(), free: Vec::new(), count };
        for &name in &names {
            let schemas = self.schemas_of_property(parts, name)?;
            if self.is_allowed_key(&allowed_keys, name)?
                && let Some(value) = self.rule(&schemas)?
            {
                object.listed.push(Property { name: name.into(), value, is_required: required.contains(name) });
            }
        }
        for key in allowed_keys.iter().filter(|_| is_open) {
            if let Shape::Text(key) = key {
                object.free.extend(self.free_properties(&own_parts, key, &names)?);
            }
        }
        let has_all_required = object.listed.iter().filter(|property| property.is_required).count() == required.len();
        let most_possible = if object.free.is_empty() { object.listed.len() } else { usize::MAX };
        if has_all_required && count.least.max(required.len()) <= count.most.min(most_possible) {
            Ok(Some(Shape::Object(object)))
        } else {
            Ok(None)
        }
    }

    fn allowed_keys(&mut self, parts: &[Part<'a>]) -> Result<Vec<Shape>, Error> {
        let schemas: Vec<_> = parts.iter().filter_map(|part| Some(part.inner(part.get("propertyNames")?))).collect();
        let parts = self.flattened(&schemas)?;
        self.shapes(&parts, 0, STRING)
    }

    fn is_allowed_key(&mut self, allowed_keys: &[Shape], name: &str) -> Result<bool, Error> {
        for key in allowed_keys {
            match key {
                Shape::Literal(literal) if literal == name => return Ok(true),
                Shape::Text(text) if self.patterns.admits(text, name)? => return Ok(true),
                _ => {}
            }
        }
        Ok(false)
    }

    fn schemas_of_property(&mut self, parts: &[Part<'a>], name: &str) -> Result<Vec<Part<'a>>, Error> {
        let mut schemas = Vec::new();
        for &part in parts {
            let properties = if part.is_constant { Some(part.value) } else { part.get("properties") };
            let mut own = Vec::from_iter(properties.and_then(|properties| properties.get(name)));
            for (pattern, schema) in part.map("patternProperties")?.into_iter().flatten() {
                if self.patterns.finds(pattern, name)? {
                    own.push(schema);
                }
            }
            if own.is_empty() {
                schemas.extend(additional(part));
            }
            schemas.extend(own.into_iter().map(|value| part.inner(value)));
        }
        Ok(schemas)
    }

    /// The properties under a `key` that is none of `names`. If there are `patternProperties`, it matches one of them.
    fn free_properties(&mut self, parts: &[Part<'a>], key: &Text, names: &[&str]) -> Result<Vec<FreeProperty>, Error> {
        let mut patterns: Vec<&String> = Vec::new();
        for part in parts {
            patterns.extend(part.map("patternProperties")?.into_iter().flat_map(|schemas| schemas.keys()));
        }
        patterns.sort_unstable();
        patterns.dedup();
        self.check_disjoint(key, &patterns)?;

        let mut choices: Vec<_> = patterns.into_iter().map(Some).collect();
        if choices.is_empty() {
            choices.push(None);
        }
        let mut free = Vec::new();
        for pattern in choices {
            let schema_of = |&part: &Part<'a>| {
                let matched = pattern.and_then(|pattern| part.get("patternProperties")?.get(pattern));
                matched.map(|value| part.inner(value)).or(additional(part))
            };
            let Some(value) = self.rule(&parts.iter().filter_map(schema_of).collect::<Vec<_>>())? else { continue };
            let mut key = key.clone();
            key.patterns.extend(pattern.cloned());
            if !names.is_empty() {
                key.patterns.push(none_of(names));
            }
            if !key.is_impossible()? {
                free.push(FreeProperty { key, value });
            }
        }
        Ok(free)
    }

    fn check_disjoint(&mut self, key: &Text, patterns: &[&String]) -> Result<(), Error> {
        // Analysing two patterns takes as long as this many other steps.
        const STEPS: usize = 2000;
        for (index, &pattern) in patterns.iter().enumerate() {
            for &other in &patterns[..index] {
                let mut both = key.clone();
                both.patterns.extend([pattern.clone(), other.clone()]);
                if !self.nested(STEPS, |_| both.is_impossible())? {
                    return Err(Error::constraint(format!(
                        "a key may match both {other:?} and {pattern:?} of `patternProperties`, which is not supported"
                    )));
                }
            }
        }
        Ok(())
    }
}
