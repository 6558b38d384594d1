//! For right answers that are calls of tools: how often the tools are right, and their arguments.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use text::reply::function_of;

use crate::json_fields::{Share, are_equal};

/// A call of a tool.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call {
    /// The tool's.
    pub name: String,
    /// An object.
    pub arguments: Value,
}

impl Call {
    /// The calls in `value`, which is one or a list of them, as OpenAI's API or transformers writes them.
    pub fn list(value: &Value) -> Option<Vec<Self>> {
        let one = |call: &Value| {
            let function = function_of(call);
            let arguments = match function.get("arguments").or(function.get("parameters"))? {
                Value::String(text) if !text.trim().is_empty() => text::json::parse(text.as_bytes()).ok()?,
                Value::String(_) | Value::Null => serde_json::json!({}),
                arguments => arguments.clone(),
            };
            Some(Self { name: function["name"].as_str()?.into(), arguments })
        };
        value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter().map(one).collect()
    }
}

#[derive(Default)]
pub(crate) struct Calls {
    pub tools: Share,
    pub arguments: Share,
}

impl Calls {
    /// Counts a row, and says whether it has the right calls, in any order.
    pub fn add(&mut self, given: &[Call], expected: &[Call]) -> bool {
        self.tools.add(can_be_paired(given, expected, |a, b| a.name == b.name));
        let is_right = can_be_paired(given, expected, |a, b| a.name == b.name && are_equal(&a.arguments, &b.arguments));
        self.arguments.add(is_right);
        is_right
    }
}

fn can_be_paired(given: &[Call], expected: &[Call], are_alike: impl Fn(&Call, &Call) -> bool) -> bool {
    let count = |calls: &[Call], call: &Call| calls.iter().filter(|other| are_alike(call, other)).count();
    given.len() == expected.len() && expected.iter().all(|call| count(given, call) == count(expected, call))
}
