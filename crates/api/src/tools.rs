//! The functions that a request offers, and the schema that makes a model call one.

use engine::Error;
use serde_json::{Map, Value, json};

#[derive(Clone, Debug)]
pub(crate) struct Tools {
    /// The schema of each one's arguments, under its name.
    pub parameters: Map<String, Value>,
    is_call_required: bool,
    pub allows_several: bool,
}

impl Tools {
    /// `None` if there is nothing that may be called.
    pub fn new(tools: Option<&Value>, choice: &Value, allows_several: bool) -> Result<Option<Self>, Error> {
        let refusal = |problem: &str| Err(Error::Input(problem.into()));
        let mut parameters = Map::new();
        for function in tools.and_then(Value::as_array).into_iter().flatten().map(|tool| &tool["function"]) {
            let Some(name) = function["name"].as_str() else {
                return refusal("each of tools must have a function with a name");
            };
            let mut schema = function["parameters"].as_object().cloned().unwrap_or_default();
            if schema.is_empty() {
                schema.insert("additionalProperties".into(), false.into());
            }
            schema.entry("type").or_insert("object".into());
            parameters.insert(name.into(), schema.into());
        }
        match (choice.as_str(), choice["function"]["name"].as_str()) {
            (Some("none"), _) => return Ok(None),
            (Some("auto"), _) if parameters.is_empty() => return Ok(None),
            (Some("auto" | "required"), _) => {}
            (None, Some(chosen)) => parameters.retain(|name, _| name == chosen),
            _ => return refusal("tool_choice must be none, auto, required, or a function with its name"),
        }
        if parameters.is_empty() {
            return refusal("tool_choice asks for a function that is not among tools");
        }
        Ok(Some(Self { parameters, is_call_required: choice != "auto", allows_several }))
    }

    /// What the output must match, if anything: a call if one is required, and else a call or the response's `format`.
    pub fn schema(&self, format: Option<Value>) -> Option<Value> {
        let mut branches = Vec::new();
        if !self.is_call_required {
            branches.push(moved(format?, "#/anyOf/0"));
        }
        for (name, parameters) in &self.parameters {
            let arguments = moved(parameters.clone(), &format!("#/anyOf/{}/properties/arguments", branches.len()));
            let properties = json!({"name": {"const": name}, "arguments": arguments});
            branches.push(json!({"type": "object", "properties": properties, "required": ["name", "arguments"]}));
        }
        Some(json!({"anyOf": branches}))
    }
}

/// `schema`, with its references to itself changed to find it at `place`.
fn moved(mut schema: Value, place: &str) -> Value {
    let mut waiting = vec![&mut schema];
    while let Some(value) = waiting.pop() {
        match value {
            Value::Array(items) => waiting.extend(items),
            Value::Object(fields) => {
                for (key, field) in fields {
                    match field.as_str().and_then(|target| target.strip_prefix('#')) {
                        Some(path) if key == "$ref" => *field = format!("{place}{path}").into(),
                        _ => waiting.push(field),
                    }
                }
            }
            _ => {}
        }
    }
    schema
}
