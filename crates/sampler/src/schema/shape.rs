//! What a schema comes down to, once its references and combinations are resolved.

use serde_json::Value;

use super::text::Text;

/// The number of a rule.
pub(super) type RuleId = usize;

pub(super) struct Rules {
    /// For each rule, the shapes that a value may take.
    pub alternatives: Vec<Vec<Shape>>,
    pub root: RuleId,
}

pub(super) enum Shape {
    /// This null, boolean, number or string.
    Literal(Value),
    /// A number, as the body of a Lark terminal.
    Number(String),
    /// A number with `multipleOf`, as a schema that llguidance gets right.
    Multiple(Value),
    Text(Text),
    Array(Array),
    Set(Set),
    Object(Object),
}

/// How many items or properties there may be. `usize::MAX` is no limit.
#[derive(Clone, Copy)]
pub(super) struct Count {
    pub least: usize,
    pub most: usize,
}

pub(super) struct Array {
    pub first_items: Vec<RuleId>,
    pub further_items: Option<RuleId>,
    pub count: Count,
}

/// An array of distinct values from a list.
pub(super) struct Set {
    pub values: Vec<Value>,
    pub count: Count,
}

pub(super) struct Object {
    pub listed: Vec<Property>,
    /// What may follow the listed properties, under keys that the model chooses.
    pub free: Vec<FreeProperty>,
    pub count: Count,
}

pub(super) struct Property {
    pub name: String,
    pub value: RuleId,
    pub is_required: bool,
}

pub(super) struct FreeProperty {
    pub key: Text,
    pub value: RuleId,
}
