//! Arrays, tuples and sets.

use serde_json::Value;

use super::{Resolver, distinct_literals};
use crate::Error;
use crate::schema::part::{self, Part};
use crate::schema::shape::{Array, Set, Shape};

/// What one part asks of the items: a schema for each of the first, and one for all the rest.
struct Items<'a> {
    part: Part<'a>,
    first: &'a [Value],
    further: Option<Part<'a>>,
}

impl<'a> Items<'a> {
    fn of(part: Part<'a>) -> Result<Self, Error> {
        if let Some(constants) = part.value.as_array() {
            return Ok(Self { part, first: constants, further: Some(part.nothing()) });
        }
        // Before the 2020 draft, a tuple was a list under `items`.
        let (first, further) = match part.get("items") {
            Some(Value::Array(first)) => (Some(first), part.get("additionalItems")),
            further => (part.list("prefixItems")?, further),
        };
        Ok(Self { part, first: first.map_or(&[], Vec::as_slice), further: further.map(|value| part.inner(value)) })
    }

    fn at(&self, index: usize) -> Option<Part<'a>> {
        self.first.get(index).map(|value| self.part.inner(value)).or(self.further)
    }
}

impl<'a> Resolver<'a> {
    /// `None` if no array satisfies `parts`.
    pub(super) fn array(&mut self, parts: &[Part<'a>]) -> Result<Option<Shape>, Error> {
        let items = parts.iter().map(|&part| Items::of(part)).collect::<Result<Vec<_>, _>>()?;
        let mut count = part::count(parts, "minItems", "maxItems")?;
        for constant in items.iter().filter(|items| items.part.is_constant) {
            count.least = count.least.max(constant.first.len());
        }
        let tuple_length = items.iter().map(|items| items.first.len()).max().unwrap_or(0);
        let mut array = Array { first_items: Vec::new(), further_items: None, count };
        for index in 0..count.most.min(tuple_length + 1) {
            let schemas: Vec<_> = items.iter().filter_map(|items| items.at(index)).collect();
            match self.rule(&schemas)? {
                Some(rule) if index < tuple_length => array.first_items.push(rule),
                Some(rule) => array.further_items = Some(rule),
                None => {
                    array.count.most = index;
                    break;
                }
            }
        }
        if array.count.least > array.count.most {
            return Ok(None);
        }
        let asks_for_set = |part: &Part| part.get("uniqueItems") == Some(&Value::Bool(true)) && !part.is_rival;
        if array.count.most > 1 && parts.iter().any(asks_for_set) {
            return self.set(&array);
        }
        Ok(Some(Shape::Array(array)))
    }

    fn set(&self, array: &Array) -> Result<Option<Shape>, Error> {
        let unsupported = || Error::constraint("`uniqueItems` is supported only for items from an `enum`");
        let rule = array.further_items.filter(|_| array.first_items.is_empty()).ok_or_else(unsupported)?;
        let values = distinct_literals(&self.alternatives[rule]).filter(|values| !values.is_empty());
        let values = values.ok_or_else(unsupported)?;
        if values.len() < array.count.least {
            return Ok(None);
        }
        Ok(Some(Shape::Set(Set { values, count: array.count })))
    }
}
