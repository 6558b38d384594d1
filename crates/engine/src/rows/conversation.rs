//! From messages to tokens.

use std::sync::Arc;

use graph::Token;
use serde_json::{Map, Value, json};
use text::{Encoding, Tokenizer};

use crate::error::Error;
use crate::loading::variant::{Template, Variant};
use crate::rows::{history, tool_text};
use crate::settings::list::Settings;
use crate::settings::values::{Effort, Reasoning};

const THINKS: &str = "enable_thinking";
const CONTINUES: &str = "continue_final_message";

/// Messages with all that their template needs.
pub(crate) struct Conversation<'a> {
    messages: Vec<Value>,
    arguments: Map<String, Value>,
    pub template: Arc<Template>,
    tokenizer: &'a Tokenizer,
    parses_turn_markers: bool,
    /// Whether the template has no place for the tools, so that the system message describes them.
    pub are_tools_spelled_out: bool,
}

impl<'a> Conversation<'a> {
    pub fn new(mut messages: Vec<Value>, variant: &'a Variant, settings: &Settings) -> Result<Self, Error> {
        refuse_media(&messages).map_err(|error| error.of_key("messages"))?;
        let first = messages.first().ok_or(decode::Error::EmptyPrompt)?;
        if let Some(system) = &settings.system_prompt
            && first["role"] != "system"
            && first["role"] != "developer"
        {
            messages.insert(0, json!({"role": "system", "content": system}));
        }
        let template = variant.template(settings)?;
        history::normalise(&mut messages, &template.source);
        let mut conversation = Self {
            messages,
            arguments: template_arguments(settings),
            template,
            tokenizer: &variant.tokenizer,
            parses_turn_markers: settings.parse_turn_markers,
            are_tools_spelled_out: false,
        };
        conversation.join_parts()?;
        // Earlier calls cannot be written without the tools.
        let has_results = conversation.messages.iter().any(|message| message["role"] == "tool");
        if !settings.tools.is_empty() && (settings.tool_choice != "none" || has_results) {
            conversation.add_tools(&settings.tools);
        }
        let render = |messages: &[Value]| conversation.template.prompts.render(messages, &conversation.arguments).ok();
        let messages = history::fit_system(std::mem::take(&mut conversation.messages), render);
        conversation.messages = history::fit_calls(messages, render)?;
        Ok(conversation)
    }

    /// Turns each list of text parts into one text, unless the template takes such lists itself.
    fn join_parts(&mut self) -> Result<(), Error> {
        if self.messages.iter().all(|message| !message["content"].is_array()) {
            return Ok(());
        }
        let trial = |content: Value| {
            self.template.prompts.render(&[json!({"role": "user", "content": content})], &self.arguments)
        };
        let takes_lists = match (trial(json!([{"type": "text", "text": "a"}])), trial(json!("a"))) {
            (Ok(of_list), Ok(of_text)) => of_list == of_text,
            (of_list, _) => of_list.is_ok(),
        };
        for message in &mut self.messages {
            let Some(parts) = message["content"].as_array() else { continue };
            let texts: Option<String> = parts.iter().map(|part| part["text"].as_str().or(part.as_str())).collect();
            match texts {
                // Even those that take lists often want the system message as a text.
                Some(text) if !takes_lists || parts.len() == 1 => message["content"] = text.into(),
                None if !takes_lists => return Err(Error::Input("a part of a message has no text".into())),
                _ => {}
            }
        }
        Ok(())
    }

    fn add_tools(&mut self, tools: &[Value]) {
        let trial = [json!({"role": "user", "content": "a"})];
        let mut arguments = self.arguments.clone();
        let without = self.template.prompts.render(&trial, &arguments).ok();
        arguments.insert("tools".into(), tools.into());
        self.are_tools_spelled_out =
            without.is_some() && self.template.prompts.render(&trial, &arguments).ok() == without;
        if self.are_tools_spelled_out {
            self.messages = tool_text::spell_out(&self.messages, tools);
        } else {
            self.arguments = arguments;
        }
    }

    fn is_continued(&self) -> bool {
        self.arguments.get(CONTINUES) == Some(&Value::Bool(true))
    }

    /// The text of the message that the model goes on with, if it does.
    pub fn begun_text(&self) -> String {
        self.messages.last().filter(|_| self.is_continued()).map(tool_text::text_of).unwrap_or_default()
    }

    /// Whether the model is shown an answer of its own, and then asked for another.
    pub fn ends_with_answer(&self) -> bool {
        self.messages.last().is_some_and(|last| last["role"] == "assistant") && !self.is_continued()
    }

    /// The prompt.
    pub fn tokens(&self) -> Result<Vec<Token>, Error> {
        self.encode(&self.messages, &self.arguments).map_err(|error| error.of_key("messages"))
    }

    /// The whole conversation once the assistant has said `text`, as training has it.
    pub fn tokens_with_answer(&self, text: &str) -> Result<Vec<Token>, Error> {
        let mut messages = self.messages.clone();
        match messages.last_mut().filter(|_| self.is_continued()).map(|last| &mut last["content"]) {
            Some(Value::String(begun)) => *begun += text,
            Some(Value::Array(parts)) => parts.push(json!({"type": "text", "text": text})),
            _ => messages.push(json!({"role": "assistant", "content": text})),
        }
        let mut arguments = self.arguments.clone();
        arguments.shift_remove(CONTINUES);
        arguments.insert("add_generation_prompt".into(), false.into());
        self.encode(&messages, &arguments)
    }

    /// The conversation with no further turn begun, as a reward model reads it.
    pub fn tokens_as_finished(&self) -> Result<Vec<Token>, Error> {
        let mut arguments = self.arguments.clone();
        arguments.entry("add_generation_prompt").or_insert(false.into());
        self.encode(&self.messages, &arguments).map_err(|error| error.of_key("messages"))
    }

    fn encode(&self, messages: &[Value], arguments: &Map<String, Value>) -> Result<Vec<Token>, Error> {
        if self.parses_turn_markers {
            return Ok(self.tokenizer.encode(&self.template.prompts.render(messages, arguments)?, Encoding::PROMPT)?);
        }
        Ok(self.template.prompts.encode(self.tokenizer, messages, arguments)?)
    }
}

fn template_arguments(settings: &Settings) -> Map<String, Value> {
    let mut arguments = settings.chat_template_kwargs.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
    if let Some(effort) = settings.reasoning_effort {
        arguments.insert("reasoning_effort".into(), json!(effort));
        arguments.entry(THINKS).or_insert(true.into());
    }
    if settings.reasoning == Reasoning::Off || settings.reasoning_effort == Some(Effort::None) {
        arguments.insert(THINKS.into(), false.into());
    } else if settings.reasoning == Reasoning::On {
        arguments.insert(THINKS.into(), true.into());
    }
    if settings.continue_final_message {
        arguments.insert(CONTINUES.into(), true.into());
    }
    arguments
}

/// A template would write a placeholder for such a part, and the model would answer without having seen it.
fn refuse_media(messages: &[Value]) -> Result<(), Error> {
    for part in messages.iter().filter_map(|message| message["content"].as_array()).flatten() {
        let keys =
            part.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()).map(|(key, _)| key.as_str());
        let names: Vec<_> = keys.chain(part["type"].as_str()).collect();
        if let Some(kind) =
            ["image", "audio", "video"].iter().find(|kind| names.iter().any(|name| name.contains(*kind)))
        {
            return Err(Error::Input(format!("a message has a part of type {kind}, and runner takes only text")));
        }
    }
    Ok(())
}
