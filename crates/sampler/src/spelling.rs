//! How a model writes a call, and such text in Lark.

use serde::Deserialize;

use crate::Token;

/// How a model writes its calls: `before_all`, then `before NAME after_name ARGUMENTS after` with `between` between two,
/// and then `after_all`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Spelling {
    /// The beginning of all that, which ends any text before it. Without one, calls can only begin a reply.
    pub(crate) trigger: String,
    pub(crate) before_all: String,
    pub(crate) before: String,
    pub(crate) after_name: String,
    pub(crate) arguments: Syntax,
    pub(crate) after: String,
    pub(crate) between: String,
    pub(crate) after_all: String,
}

/// How the values of a schema are written.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Syntax {
    #[default]
    Json,
    /// `KEY=VALUE, ...`, with Python's words for the constants.
    Python,
    /// JSON with sorted keys that have no quotes, and with strings between two of this text.
    BareKeys(String),
    /// Each key and its value stand between these three. A string has no quotes there, and any other value is JSON.
    Tags([String; 3]),
}

pub(crate) const ANY_TEXT: &str = "/(?s:.*)/";

/// `text` as a string of Lark.
pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

/// A terminal for the texts that hold none of `markers`.
pub(crate) fn without(markers: &[&str]) -> String {
    let any: Vec<_> = markers.iter().map(|marker| quoted(marker)).collect();
    format!("({ANY_TEXT} & ~({ANY_TEXT} ({}) {ANY_TEXT}))", any.join(" | "))
}

/// The tokens that count as markers only if the model writes them as one token.
#[derive(Default)]
pub(crate) struct Controls {
    /// Each one's text, and the symbol of Lark for it.
    symbols: Vec<(String, String)>,
}

impl Controls {
    /// `numbers` gives the numbers that llguidance knows a token by.
    pub fn new(tokens: &[(String, Token)], numbers: impl Fn(Token) -> Vec<Token>) -> Self {
        let symbol =
            |token| format!("<[{}]>", numbers(token).iter().map(Token::to_string).collect::<Vec<_>>().join(","));
        Self { symbols: tokens.iter().map(|(text, token)| (text.clone(), symbol(*token))).collect() }
    }

    /// The text before the first control token in `text`, and the symbols for all from that token on.
    pub fn split<'a>(&self, text: &'a str) -> (&'a str, String) {
        let found = self.symbols.iter().filter_map(|(known, symbol)| Some((text.find(known)?, known, symbol)));
        match found.min_by_key(|(place, known, _)| (*place, std::cmp::Reverse(known.len()))) {
            Some((place, known, symbol)) => {
                (&text[..place], format!("{symbol} {}", self.literal(&text[place + known.len()..])))
            }
            None => (text, String::new()),
        }
    }

    /// The symbols that spell `text`.
    pub fn literal(&self, text: &str) -> String {
        match self.split(text) {
            ("", rest) if !rest.is_empty() => rest,
            (start, rest) => format!("{} {rest}", quoted(start)),
        }
    }
}
