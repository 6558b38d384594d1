//! The functions that a reply may call, and how strictly its calls are held to their schemas.

use serde_json::{Value, json};
use text::reply::function_of;

use crate::error::Error;
use crate::message::Message;
use crate::settings::list::{Setting, Settings};

/// What `tools` and `tool_choice` leave to call.
pub(crate) struct Offer<'a> {
    /// Each has a name, and may have `parameters` and `strict`.
    pub functions: Vec<&'a Value>,
    pub is_call_required: bool,
    /// Whether `tool_choice` names one function, which asks for exactly one call.
    pub is_one_named: bool,
    /// Whether those functions are fewer than all of `tools`.
    is_narrowed: bool,
}

impl<'a> Offer<'a> {
    pub fn new(settings: &'a Settings) -> Result<Self, Error> {
        let choice = &settings.tool_choice;
        let allowed = choice.get("allowed_tools").unwrap_or(choice);
        let (mode, chosen) = match (choice.as_str(), allowed["tools"].as_array()) {
            (Some(mode), _) => (mode, None),
            (None, Some(tools)) => (allowed["mode"].as_str().unwrap_or_default(), Some(&tools[..])),
            (None, None) if function_of(choice)["name"].is_string() => ("required", Some(std::slice::from_ref(choice))),
            (None, None) => ("", None),
        };
        if !["none", "auto", "required"].contains(&mode) {
            return Err(Error::setting(
                "{tool_choice} must be none, auto, required, a function with its name, or allowed_tools",
            ));
        }
        let all: Vec<_> =
            settings.tools.iter().map(function_of).filter(|function| function["name"].is_string()).collect();
        let mut functions = if mode == "none" { Vec::new() } else { all.clone() };
        if let Some(chosen) = chosen {
            let names: Vec<_> = chosen.iter().map(|tool| &function_of(tool)["name"]).collect();
            if let Some(name) = names.iter().find(|name| all.iter().all(|function| function["name"] != ***name)) {
                let problem = Message::about(Setting::ToolChoice, format!(" asks for the function {name}"));
                return Err(Error::Setting(problem.and(", which is not among {tools}")));
            }
            functions.retain(|function| names.contains(&&function["name"]));
        }
        if mode == "required" && functions.is_empty() {
            return Err(Error::setting("{tool_choice} asks for a function that is not among {tools}"));
        }
        Ok(Self {
            is_narrowed: functions.len() < all.len(),
            functions,
            is_call_required: mode == "required",
            is_one_named: function_of(choice)["name"].is_string(),
        })
    }

    /// Each function's name and the schema of its arguments, or `None` if calls need no constraint. They do beside an
    /// answer that `has_grammar`, since that would forbid them.
    pub fn schemas(&self, has_grammar: bool) -> Option<Vec<(String, Value)>> {
        let is_held = |function: &Value| self.is_call_required || has_grammar || function["strict"] == true;
        if self.functions.is_empty() || !self.is_narrowed && !self.functions.iter().any(|function| is_held(function)) {
            return None;
        }
        let with_schema = |function: &&Value| {
            let schema = if is_held(function) { schema_of_arguments(function) } else { json!({"type": "object"}) };
            (function["name"].as_str().unwrap_or_default().into(), schema)
        };
        Some(self.functions.iter().map(with_schema).collect())
    }
}

fn schema_of_arguments(function: &Value) -> Value {
    let mut schema = function["parameters"].as_object().cloned().unwrap_or_default();
    if schema.keys().all(|key| key == "type") {
        schema.insert("properties".into(), json!({}));
    }
    schema.entry("type").or_insert("object".into());
    schema.into()
}
