//! The grammar of a whole reply: free thinking, and then an answer or calls that are held to their schemas.

use serde_json::Value;

use crate::spelling::{ANY_TEXT, Controls, Spelling, Syntax, quoted, without};
use crate::{Error, Token, schema};

/// What a reply has beside the answer, which a [`Grammar`](crate::Grammar) may hold.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ReplyGrammar {
    /// What ends the thinking, if the reply may have any.
    pub thinking_end: Option<String>,
    /// What begins it. `None` if the prompt has begun it.
    pub thinking_start: Option<String>,
    /// The calls that may take the answer's place, or follow an answer that no grammar holds.
    pub calls: Option<Calls>,
    /// The tokens among all these texts that count only as those tokens.
    pub controls: Vec<(String, Token)>,
}

/// The calls that a reply may have.
#[derive(Clone, Debug, PartialEq)]
pub struct Calls {
    /// The model chooses one of these.
    pub spellings: Vec<Spelling>,
    /// Each function's name, and the schema of its arguments.
    pub functions: Vec<(String, Value)>,
    /// Whether there is no answer, and at least one call.
    pub are_required: bool,
    /// Whether there may be more than one.
    pub may_be_several: bool,
}

/// A Lark grammar in the making, and those that it refers to by name.
struct Writer<'a> {
    controls: &'a Controls,
    rules: String,
    parts: Vec<(String, String)>,
}

/// The ways for calls to go on: each one's trigger, and the rule for all that follows that.
type Openings<'a> = Vec<(&'a str, String)>;

impl ReplyGrammar {
    /// The main grammar, and the named ones that it needs. `answer` is the Lark of the answer, unless that is free.
    pub(crate) fn to_lark(
        &self,
        answer: Option<String>,
        controls: &Controls,
    ) -> Result<(String, Vec<(String, String)>), Error> {
        let mut writer = Writer { controls, rules: String::new(), parts: Vec::new() };
        let openings = self.calls.as_ref().map(|calls| writer.calls(calls)).transpose()?.unwrap_or_default();
        let triggers: Vec<_> =
            openings.iter().map(|(trigger, _)| *trigger).filter(|trigger| !trigger.is_empty()).collect();

        let mut replies: Vec<_> =
            openings.iter().map(|(trigger, rest)| format!("{} {rest}", controls.literal(trigger))).collect();
        let mut space_after_thinking = "/\\n{1,2}/?";
        if self.calls.as_ref().is_none_or(|calls| !calls.are_required) {
            if let Some(answer) = answer {
                writer.parts.push(("answer".into(), answer));
                replies.push("@answer".into());
            } else {
                let markers: Vec<_> = triggers.iter().copied().chain(self.thinking_start.as_deref()).collect();
                let mut free = if markers.is_empty() { ANY_TEXT.into() } else { without(&markers) };
                if triggers.len() < openings.len() {
                    free += &format!(r" & ~(/\s*;?\s*(\[\s*)?\{{/ {ANY_TEXT})");
                }
                writer.rules += &format!("FREE: {free}\n");
                replies.extend(writer.calls_after("FREE", &openings));
                replies.push("FREE?".into());
                space_after_thinking = "";
            }
        }
        writer.rules += &format!("reply: {}\n", replies.join(" | "));

        let mut start = "reply".to_owned();
        if let Some(end) = &self.thinking_end {
            let markers: Vec<_> = triggers.iter().copied().chain([end.as_str()]).collect();
            writer.rules += &format!("THOUGHT: {}\n", without(&markers));
            let mut endings = writer.calls_after("THOUGHT", &openings);
            endings.push(format!("{} {space_after_thinking} reply", writer.until("THOUGHT", end)));
            start = match &self.thinking_start {
                Some(marker) => format!("reply | {} ({})", controls.literal(marker), endings.join(" | ")),
                None => endings.join(" | "),
            };
        }
        Ok((format!("start: {start}\n{}", writer.rules), writer.parts))
    }
}

impl Writer<'_> {
    /// The symbols for the terminal `text`, and then `marker`. The lexer never goes back, so what it could take for more of
    /// the text must be part of the same terminal.
    fn until(&mut self, text: &str, marker: &str) -> String {
        match self.controls.split(marker) {
            ("", rest) => format!("{text}? {rest}"),
            (start, rest) => {
                let name = format!("{text}_{}", self.rules.len());
                self.rules += &format!("{name}: {text} {}\n", quoted(start));
                format!("{name} {rest}")
            }
        }
    }

    fn calls_after(&mut self, text: &str, openings: &Openings) -> Vec<String> {
        let marked = openings.iter().filter(|(trigger, _)| !trigger.is_empty());
        marked.map(|(trigger, rest)| format!("{} {rest}", self.until(text, trigger))).collect()
    }

    fn calls<'c>(&mut self, calls: &'c Calls) -> Result<Openings<'c>, Error> {
        let mut syntaxes: Vec<&Syntax> = Vec::new();
        let mut openings = Vec::new();
        for (number, spelling) in calls.spellings.iter().enumerate() {
            let Spelling { trigger, before_all, before, after_name, arguments, after, between, after_all } = spelling;
            let syntax = syntaxes.iter().position(|known| *known == arguments).unwrap_or(syntaxes.len());
            if syntax == syntaxes.len() {
                syntaxes.push(arguments);
                for (index, (name, parameters)) in calls.functions.iter().enumerate() {
                    let lark = schema::arguments_to_lark(parameters, arguments, self.controls);
                    self.parts
                        .push((format!("arguments_{syntax}_{index}"), lark.map_err(|error| error.in_tool(name))?));
                }
            }
            let call = |start: &str| {
                let one = |(index, (name, _)): (usize, &(String, Value))| {
                    format!(
                        "{} @arguments_{syntax}_{index}",
                        self.controls.literal(&format!("{start}{name}{after_name}"))
                    )
                };
                let any: Vec<_> = calls.functions.iter().enumerate().map(one).collect();
                format!("({}) {}", any.join(" | "), self.controls.literal(after))
            };
            let opening = format!("{before_all}{before}");
            let first = call(opening.strip_prefix(trigger).unwrap_or(&opening));
            let further = if calls.may_be_several {
                format!("({})*", call(&format!("{between}{before}")))
            } else {
                String::new()
            };
            self.rules += &format!("calls_{number}: {first} {further} {}\n", self.controls.literal(after_all));
            openings.push((trigger.as_str(), format!("calls_{number}")));
        }
        Ok(openings)
    }
}
