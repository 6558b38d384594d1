//! What a reply says, whole and in pieces.

use serde::{Serialize, Serializer};
use serde_json::{Value, json};

/// The assistant's message. As JSON, it is as OpenAI's API gives it.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Reply {
    /// The answer, and whatever could not be read as anything else.
    pub content: String,
    /// The thinking.
    pub reasoning: String,
    /// In the order in which they came.
    pub calls: Vec<Call>,
    /// How many tokens the thinking took, with the marker that ends it.
    pub reasoning_tokens: usize,
}

/// A call of a tool.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Call {
    /// Nine letters or digits, which Mistral's templates insist on.
    pub id: String,
    /// The tool's.
    pub name: String,
    /// A JSON object.
    pub arguments: String,
}

/// A piece of a reply that has become final.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Delta {
    /// More of the thinking.
    Reasoning(String),
    /// More of the content.
    Content(String),
    /// A call begins.
    Call {
        /// As in [`Call`].
        id: String,
        /// The tool's.
        name: String,
    },
    /// More of that call's arguments.
    Arguments(String),
    /// That call has ended.
    CallEnd {
        /// If not, it is no call of the reply, its arguments are no whole JSON, and its text follows as content.
        is_valid: bool,
    },
}

impl Reply {
    /// One that has only content.
    pub fn of_text(text: &str) -> Self {
        Self { content: text.into(), ..Self::default() }
    }

    /// As OpenAI's API gives it, with null for what it does not have.
    pub fn to_json(&self) -> Value {
        let describe = |Call { id, name, arguments }: &Call| json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}});
        let has_calls = !self.calls.is_empty();
        json!({
            "role": "assistant",
            "content": (!has_calls || !self.content.is_empty()).then_some(&self.content),
            "reasoning_content": (!self.reasoning.is_empty()).then_some(&self.reasoning),
            "tool_calls": has_calls.then(|| Vec::from_iter(self.calls.iter().map(describe))),
        })
    }
}

impl Serialize for Reply {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

/// Which white space a text loses.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Trim {
    /// That at both its ends.
    Always,
    /// Only that beside a marker.
    AtMarkers,
    Never,
}

/// Holds white space back until it is known not to stand beside a marker.
#[derive(Clone, Default)]
struct Spacing {
    has_text: bool,
    follows_marker: bool,
    held: String,
}

impl Spacing {
    /// What can be given out now that `text` has come. `separator` goes between two parts that a marker has parted.
    fn take(&mut self, mut text: &str, trim: Trim, separator: &str) -> String {
        if trim != Trim::Never && (self.follows_marker || trim == Trim::Always && !self.has_text) {
            text = text.trim_start();
        }
        if text.is_empty() {
            return String::new();
        }
        if std::mem::take(&mut self.follows_marker) {
            self.held = if self.has_text { separator.into() } else { String::new() };
        }
        let length = if trim == Trim::Never { text.len() } else { text.trim_end().len() };
        if length == 0 {
            self.held += text;
            return String::new();
        }
        self.has_text = true;
        std::mem::replace(&mut self.held, text[length..].into()) + &text[..length]
    }
}

/// A reply in the making, with the deltas that nobody has taken yet.
#[derive(Clone, Default)]
pub(super) struct Draft {
    pub reply: Reply,
    pub deltas: Vec<Delta>,
    content: Spacing,
    reasoning: Spacing,
    /// The call whose arguments are coming.
    call: Option<Call>,
    calls_begun: u64,
    pub id_seed: u64,
}

impl Draft {
    /// Whether the content has more than white space, counting what the prompt has begun it with.
    pub fn has_content(&self) -> bool {
        self.content.has_text
    }

    pub fn add_content(&mut self, text: &str, trim: Trim, separator: &str) {
        let text = self.content.take(text, trim, separator);
        self.reply.content += &text;
        self.send(Delta::Content(text));
    }

    pub fn add_reasoning(&mut self, text: &str, trim: Trim, separator: &str) {
        let text = self.reasoning.take(text, trim, separator);
        self.reply.reasoning += &text;
        self.send(Delta::Reasoning(text));
    }

    /// Notes that a marker parts what has come from what follows.
    pub fn mark(&mut self) {
        self.content.follows_marker = true;
        self.reasoning.follows_marker = true;
    }

    /// Gives out the white space at the content's end.
    pub fn end_content(&mut self) {
        if !self.content.follows_marker {
            let held = std::mem::take(&mut self.content.held);
            self.add_content(&held, Trim::Never, "");
        }
    }

    /// Forgets what has come, because it was part of the prompt.
    pub fn forget(&mut self) {
        self.reply = Reply::default();
        self.deltas.clear();
        self.call = None;
        self.content.held.clear();
        self.reasoning.held.clear();
    }

    /// Notes that the current call is of `name`, and that its arguments begin with `start`.
    pub fn extend_call(&mut self, name: &str, start: &str) {
        // A key that comes twice changes what has been given out.
        if self.call.as_ref().is_some_and(|call| call.name != name || !start.starts_with(&call.arguments)) {
            self.end_call(false);
        }
        let mut call = self.call.take().unwrap_or_else(|| {
            const SCRAMBLE: u64 = 0x9e37_79b9_7f4a_7c15;
            self.calls_begun += 1;
            let id = format!("{:09x}", self.id_seed.wrapping_add(self.calls_begun).wrapping_mul(SCRAMBLE) >> 28);
            self.send(Delta::Call { id: id.clone(), name: name.into() });
            Call { id, name: name.into(), arguments: String::new() }
        });
        self.send(Delta::Arguments(start[call.arguments.len()..].into()));
        call.arguments = start.into();
        self.call = Some(call);
    }

    pub fn end_call(&mut self, is_valid: bool) {
        if let Some(call) = self.call.take() {
            self.reply.calls.extend(is_valid.then_some(call));
            self.send(Delta::CallEnd { is_valid });
        }
    }

    fn send(&mut self, delta: Delta) {
        use Delta::{Arguments, Content, Reasoning};
        match (self.deltas.last_mut(), delta) {
            (_, Content(text) | Reasoning(text) | Arguments(text)) if text.is_empty() => {}
            (Some(Content(earlier)), Content(text))
            | (Some(Reasoning(earlier)), Reasoning(text))
            | (Some(Arguments(earlier)), Arguments(text)) => *earlier += &text,
            (_, delta) => self.deltas.push(delta),
        }
    }
}
