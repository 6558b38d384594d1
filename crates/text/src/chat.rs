//! Chat templates, rendered as transformers renders them.

use minijinja::{Environment, Value};
use regex::Regex;
use serde_json::{Map, Value as Json, json};

use crate::jinja::Jinja;
use crate::literal::LiteralMarks;
use crate::mapped::Side;
use crate::{Encoding, Error, Token, Tokenizer, python};

/// The text of each message when a template is tried out.
const TRIAL_TEXT: &str = "A_TRIAL_MESSAGE";

/// A compiled Jinja template that turns a conversation into a prompt.
pub struct ChatTemplate {
    jinja: Jinja,
}

impl ChatTemplate {
    /// Compiles `source`, which may use the tokenizer's special tokens.
    pub fn new(source: &str, tokenizer: &Tokenizer) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.add_function("raise_exception", |message: String| Err::<Value, _>(python::error(message)));
        environment.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, &jiff::Zoned::now()).map_err(python::error)
        });
        let named = [
            ("bos", tokenizer.bos()),
            ("eos", tokenizer.eos()),
            ("unk", tokenizer.unknown()),
            ("pad", tokenizer.padding()),
        ];
        for (name, piece) in named.into_iter().filter_map(|(name, token)| Some((name, tokenizer.piece(token?)?))) {
            environment.add_global(format!("{name}_token"), piece);
        }
        // transformers' own tag only marks the assistant's text for training.
        let marks = Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})").expect("a valid pattern");
        Ok(Self { jinja: Jinja::new(&marks.replace_all(source, "${1}with${2}"), environment)? })
    }

    /// The prompt for the assistant's next turn. `arguments` are further variables, such as `enable_thinking`. If
    /// `continue_final_message` is true there, the prompt ends inside the last message instead.
    pub fn render(&self, messages: &[Json], arguments: &Map<String, Json>) -> Result<String, Error> {
        if arguments.get("continue_final_message") == Some(&Json::Bool(true)) {
            return self.render_unfinished(messages, arguments);
        }
        self.render_whole(messages, arguments)
    }

    fn render_whole(&self, messages: &[Json], arguments: &Map<String, Json>) -> Result<String, Error> {
        let defaults = [("add_generation_prompt", true.into()), ("tools", Json::Null), ("documents", Json::Null)];
        let mut variables: Map<_, _> = defaults.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        variables.extend(arguments.clone());
        variables.insert("messages".into(), messages.iter().map(with_reasoning_under_each_name).collect());
        self.jinja.render(variables)
    }

    /// Marks the end of the last message, and cuts the rendering there.
    fn render_unfinished(&self, messages: &[Json], arguments: &Map<String, Json>) -> Result<String, Error> {
        const MARK: &str = "END_OF_THE_UNFINISHED_MESSAGE";
        let mut messages = messages.to_vec();
        let last_text = messages.last_mut().and_then(|message| match message.get_mut("content")? {
            Json::Array(parts) => parts.last_mut()?.get_mut("text"),
            whole => Some(whole),
        });
        let Some(Json::String(text)) = last_text else {
            return Err(Error::Template("the last message has no text to continue".into()));
        };
        *text += &format!("{MARK} ");
        let mut arguments = arguments.clone();
        arguments.insert("add_generation_prompt".into(), false.into());
        let rendered = self.render_whole(&messages, &arguments)?;
        let Some((before, after)) = rendered.rsplit_once(MARK) else {
            return Err(Error::Template("it leaves out the last message, which therefore cannot be continued".into()));
        };
        // A template that trims messages has taken the mark's space, and would have taken the text's too.
        Ok(if after.starts_with(' ') { before } else { before.trim_end() }.into())
    }

    /// The tokens of that prompt. Where a message spells a token that this template marks turns with, it stays text.
    pub fn encode(
        &self,
        tokenizer: &Tokenizer,
        messages: &[Json],
        arguments: &Map<String, Json>,
    ) -> Result<Vec<Token>, Error> {
        let rendered = self.render(messages, arguments)?;
        let mut spelled = Vec::new();
        let mut messages = messages.to_vec();
        for message in &mut messages {
            for_each_string(message, &mut |text| {
                spelled.extend(tokenizer.added.spellings(text).map(|(token, _)| token))
            });
        }
        let markers = if spelled.is_empty() { Vec::new() } else { self.turn_markers(tokenizer, arguments) };
        if !spelled.iter().any(|token| markers.contains(token)) {
            return tokenizer.encode(&rendered, Encoding::PROMPT);
        }
        let marks = LiteralMarks::absent_from(&rendered)?;
        for message in &mut messages {
            for_each_string(message, &mut |text| {
                let spellings = tokenizer.added.spellings(text).filter(|(token, _)| markers.contains(token));
                *text = marks.insert(text, spellings.map(|(_, span)| span));
            });
        }
        let (text, places) = marks.remove(&self.render(&messages, arguments)?);
        tokenizer.encode_except(&text, Encoding::PROMPT, Side::Source, |span| {
            places.get(places.partition_point(|&place| place < span.start)).is_some_and(|place| span.contains(place))
        })
    }

    /// The added tokens that the template writes around plain messages. Templates refuse some orders of roles, so
    /// several are tried.
    fn turn_markers(&self, tokenizer: &Tokenizer, arguments: &Map<String, Json>) -> Vec<Token> {
        let conversations: [&[&str]; 4] = [
            &["user"],
            &["user", "assistant", "user"],
            &["system", "user", "assistant", "user"],
            &["user", "assistant", "tool", "assistant", "user"],
        ];
        // The opening of the next turn may hold `<think>`, and a tool's result `<tool_response>`. Neither marks a turn.
        let mut with_tools = arguments.clone();
        with_tools.insert("add_generation_prompt".into(), false.into());
        let mut without_tools = with_tools.clone();
        let has_tools = without_tools.shift_remove("tools").is_some();
        let mut markers = Vec::new();
        for (arguments, has_tools) in
            [(&without_tools, false)].into_iter().chain(has_tools.then_some((&with_tools, true)))
        {
            for roles in conversations {
                let messages: Vec<_> = roles.iter().map(|role| json!({"role": role, "content": TRIAL_TEXT})).collect();
                let rendered = self.render_whole(&messages, arguments).unwrap_or_default();
                let is_plain = !has_tools && !roles.contains(&"tool");
                let around = tokens_around_turns(tokenizer, &rendered, roles[0] == "system");
                markers.extend(around.into_iter().filter(|&token| is_plain || tokenizer.is_special(token)));
            }
        }
        markers
    }
}

/// The added tokens of a `rendered` conversation, less those that its instructions to the model only mention.
///
/// Instructions come before the user's first message. A token there marks a turn if nothing but white space, a role's name
/// or other such tokens stands between it and the start or a message.
fn tokens_around_turns(tokenizer: &Tokenizer, rendered: &str, has_system: bool) -> Vec<Token> {
    let found = tokenizer.added.spellings(rendered).filter(|(_, span)| !rendered[span.clone()].trim().is_empty());
    let found: Vec<_> = found.collect();
    let texts: Vec<_> = rendered.match_indices(TRIAL_TEXT).map(|(start, text)| start..start + text.len()).collect();
    let first_user = texts.get(usize::from(has_system)).map_or(0, |span| span.start);
    let is_gap_empty = |from: usize, to: usize| {
        from <= to && ["", "system", "user"].contains(&rendered[from..to].trim().to_lowercase().as_str())
    };
    let mut anchors = texts;
    anchors.push(0..0);
    let mut is_marker: Vec<_> = found.iter().map(|(_, span)| span.start >= first_user).collect();
    for index in (0..found.len()).chain((0..found.len()).rev()) {
        let span = &found[index].1;
        if !is_marker[index]
            && anchors.iter().any(|anchor| is_gap_empty(anchor.end, span.start) || is_gap_empty(span.end, anchor.start))
        {
            is_marker[index] = true;
            anchors.push(span.clone());
        }
    }
    found.iter().zip(is_marker).filter(|(_, is_marker)| *is_marker).map(|((token, _), _)| *token).collect()
}

/// transformers gives a template a message's reasoning as `reasoning_content` and as `thinking`, whatever its key was.
fn with_reasoning_under_each_name(message: &Json) -> Json {
    let names = ["reasoning_content", "thinking", "reasoning"];
    let (Some(reasoning), Some(fields)) =
        (names.iter().map(|name| &message[name]).find(|given| !given.is_null()), message.as_object())
    else {
        return message.clone();
    };
    let mut named = Map::from_iter([("thinking".into(), reasoning.clone())]);
    named.extend(fields.clone());
    named.insert("reasoning_content".into(), reasoning.clone());
    named.into()
}

fn for_each_string(value: &mut Json, visit: &mut impl FnMut(&mut String)) {
    match value {
        Json::String(text) => visit(text),
        Json::Array(items) => items.iter_mut().for_each(|item| for_each_string(item, visit)),
        Json::Object(fields) => fields.values_mut().for_each(|field| for_each_string(field, visit)),
        _ => {}
    }
}
