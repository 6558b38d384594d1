//! Sorts a model's text, as it comes, into its thinking, its answer and its calls of tools.

use crate::tool_calls::{self, MARKERS, ToolCall};
use crate::tools::Tools;

/// What thinking begins and ends with: in Qwen and SmolLM3, in Ministral, and in Gemma 4.
pub(crate) const THINKING: [[&str; 2]; 3] =
    [["<think>", "</think>"], ["[THINK]", "[/THINK]"], ["<|channel>thought", "<channel|>"]];

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It may still begin to think.
    Start,
    /// Until this marker.
    Thinking(&'static str),
    Answering,
    /// The rest may be calls, which are read at the end.
    Calling,
}

/// What has become final.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Parts {
    pub thinking: String,
    pub answer: String,
    pub calls: Vec<ToolCall>,
}

pub(crate) struct Reply {
    tools: Option<Tools>,
    stage: Stage,
    /// What cannot be sorted yet.
    held: String,
    /// After a marker, white space belongs to the marker.
    follows_marker: bool,
    has_answered: bool,
}

impl Reply {
    /// `prompt_end` is the last of the prompt, which may have begun the thinking. `None` if the model cannot think.
    pub fn new(prompt_end: Option<&str>, tools: Option<Tools>) -> Self {
        let begun = prompt_end.map(|text| THINKING.iter().find(|[start, _]| text.trim_end().ends_with(start)));
        let stage = match begun {
            None => Stage::Answering,
            Some(None) => Stage::Start,
            Some(Some([_, end])) => Stage::Thinking(end),
        };
        Self {
            tools,
            stage,
            held: String::new(),
            follows_marker: matches!(stage, Stage::Thinking(_)),
            has_answered: false,
        }
    }

    /// Takes more text. With `is_last`, nothing is held back.
    pub fn push(&mut self, text: &str, is_last: bool) -> Parts {
        self.held += text;
        let mut parts = Parts::default();
        if self.stage == Stage::Start {
            self.look_for_thinking(is_last);
        }
        if let Stage::Thinking(end) = self.stage {
            parts.thinking = self.take_thinking(end, is_last);
        }
        if self.stage == Stage::Answering {
            parts.answer = self.take_answer(is_last);
        }
        if let (Stage::Calling, Some(tools), true) = (self.stage, &self.tools, is_last) {
            let (mut calls, rest) = tool_calls::parse(&self.held, tools).unwrap_or((Vec::new(), &self.held));
            calls.truncate(if tools.allows_several { usize::MAX } else { 1 });
            parts.answer += rest;
            parts.calls = calls;
        }
        parts
    }

    fn look_for_thinking(&mut self, is_last: bool) {
        let text = self.held.trim_start();
        if let Some([start, end]) = THINKING.iter().find(|[start, _]| text.starts_with(start)) {
            self.held = text[start.len()..].into();
            self.stage = Stage::Thinking(end);
            self.follows_marker = true;
        } else if is_last || THINKING.iter().all(|[start, _]| !start.starts_with(text)) {
            self.stage = Stage::Answering;
        }
    }

    fn take_thinking(&mut self, end: &str, is_last: bool) -> String {
        self.drop_space_after_marker();
        if let Some((thinking, rest)) = self.held.split_once(end) {
            let thinking = thinking.trim_end().into();
            self.held = rest.into();
            self.stage = Stage::Answering;
            self.follows_marker = true;
            return thinking;
        }
        let length = if is_last { self.held.len() } else { certain_length(&self.held, &[end]) };
        self.held.drain(..length).collect()
    }

    fn take_answer(&mut self, is_last: bool) -> String {
        self.drop_space_after_marker();
        let mut length = self.held.len();
        if self.tools.is_some() {
            let is_bare_call = !self.has_answered && self.held.trim_start().starts_with(['{', '[']);
            let marker = MARKERS.iter().filter_map(|marker| self.held.find(marker)).min();
            if let Some(start) = if is_bare_call { Some(0) } else { marker } {
                self.stage = Stage::Calling;
                length = self.held[..start].trim_end().len();
            } else if !is_last {
                length = certain_length(&self.held, MARKERS);
            }
        }
        self.has_answered |= length > 0;
        self.held.drain(..length).collect()
    }

    fn drop_space_after_marker(&mut self) {
        if self.follows_marker {
            self.held = self.held.trim_start().into();
            self.follows_marker = self.held.is_empty();
        }
    }
}

/// The length of `text` without an end that may yet become one of `markers`, or the white space before one.
fn certain_length(text: &str, markers: &[&str]) -> usize {
    let mut places = text.char_indices().map(|(place, _)| place);
    let begun = places.find(|&place| markers.iter().any(|marker| marker.starts_with(&text[place..])));
    text[..begun.unwrap_or(text.len())].trim_end().len()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_parts_are_the_same_however_the_text_is_divided() {
        let tools = Tools::new(Some(&json!([{"function": {"name": "f"}}])), &json!("auto"), true).unwrap();
        let cases = [
            ("", " Plain <tool é\n", "", " Plain <tool é\n", 0),
            ("", "\n<think>\nHm, é.\n</think>\n\nYes <think>", "Hm, é.", "Yes <think>", 0),
            ("<think>\n", "Hm.</think>Yes", "Hm.", "Yes", 0),
            ("", "<|channel>thought\nHm<channel|>Look.\n<|tool_call>call:f{}<tool_call|>", "Hm", "Look.", 1),
            ("", "[THINK]Cut o", "Cut o", "", 0),
            ("", "[TOOL_CALLS]f[ARGS]{}", "", "", 1),
            ("", " {\"name\": \"f\", \"arguments\": {}}", "", "", 1),
            ("", "{\"a\": 1} <tool_call>", "", "{\"a\": 1} <tool_call>", 0),
        ];
        for (prompt_end, text, thinking, answer, calls) in cases {
            let characters: Vec<char> = text.chars().collect();
            for size in [1, 2, 5, 1000] {
                let mut reply = Reply::new(Some(prompt_end), tools.clone());
                let mut all: Vec<_> =
                    characters.chunks(size).map(|piece| reply.push(&String::from_iter(piece), false)).collect();
                all.push(reply.push("", true));
                assert_eq!(all.iter().map(|parts| parts.thinking.as_str()).collect::<String>(), thinking);
                assert_eq!(all.iter().map(|parts| parts.answer.as_str()).collect::<String>(), answer);
                assert_eq!(all.last().unwrap().calls.len(), calls, "{text}");
            }
        }
    }
}
