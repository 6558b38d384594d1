//! From a row to the whole text that a classifier or an embedder reads.

use graph::{HeadConfig, Purpose, Reading, Token};
use serde_json::{Value, json};
use text::{Encoding, Tokenizer, Whole};

use crate::error::Error;
use crate::loading::variant::Variant;
use crate::message::Message;
use crate::rows::conversation::Conversation;
use crate::rows::row::Prompt;
use crate::settings::list::{Setting, Settings};

/// A row's text, within the model's length.
pub(crate) struct WholeText {
    pub reading: Reading,
    /// For a token classifier, as in [`Whole`].
    pub places: Vec<Option<std::ops::Range<usize>>>,
    pub is_truncated: bool,
    pub is_chat: bool,
}

impl WholeText {
    pub fn new(prompt: &Prompt, variant: &Variant, settings: &Settings, purpose: Purpose) -> Result<Self, Error> {
        let head = variant.model.head();
        let limit = limit(variant, settings)?;
        let prefix = prefix(head, settings)?;
        // transformers takes an empty second text for none, and a reranker's library does not.
        let pair = settings.text_pair.as_deref().filter(|pair| !pair.is_empty() || head.labels.len() == 1);
        let is_chat = matches!(prompt, Prompt::Messages(_)) || settings.is_chat() || head.is_chat;
        let mut whole = match prompt {
            Prompt::Text(text) if !is_chat => {
                let spelled =
                    |text: &str| if head.lowercases { lowercased(text, &variant.tokenizer) } else { Ok(text.into()) };
                let (text, pair) = match (&variant.rerank_template, pair) {
                    (Some(template), Some(document)) => (filled(template, text, document), None),
                    _ => (spelled(&format!("{prefix}{text}"))?, pair.map(spelled).transpose()?),
                };
                variant.tokenizer.encode_whole(&text, pair.as_deref(), limit, purpose == Purpose::Tag)?
            }
            _ if purpose == Purpose::Tag => return Err(Error::Input("a token classifier takes a plain text".into())),
            Prompt::Text(text) => {
                let [first, second] =
                    if head.is_chat && pair.is_some() { ["query", "document"] } else { ["user", "assistant"] };
                let turns = [("system", Some(prefix).filter(|text| !text.is_empty())), (first, Some(text))];
                let turns = turns.into_iter().chain([(second, pair)]);
                let messages = turns.filter_map(|(role, text)| Some(json!({"role": role, "content": text?})));
                of_chat(messages.collect(), variant, settings, limit)?
            }
            _ if pair.is_some() || settings.prompt_name.is_some() => {
                return Err(Error::setting("{text_pair} and {prompt_name} need a prompt of plain text"));
            }
            Prompt::Messages(messages) => of_chat(messages.clone(), variant, settings, limit)?,
            Prompt::Tokens(tokens) => {
                cut(tokens.clone(), limit, if variant.tokenizer.truncation()?.is_from_left { limit } else { 0 })
            }
        };
        if (whole.dropped > 0 && !settings.truncate) || whole.tokens.len() > limit {
            let count = whole.tokens.len() + whole.dropped;
            let problem = format!("the text has {count} tokens, and the model takes {limit}; shorten it");
            let is_fixed = Some(limit) == variant.model.position_limit();
            let advice = if is_fixed { ", or set {truncate}" } else { ", set {truncate}, or raise {ctx_size}" };
            return Err(Error::Limit(Message::plain(problem).and(advice)));
        }

        let mut reading = Reading::new(std::mem::take(&mut whole.tokens), purpose);
        reading.types = whole.types;
        reading.pooling = settings.pooling;
        if head.skips_prompt && !is_chat && !prefix.is_empty() && !matches!(prompt, Prompt::Tokens(_)) {
            let alone = variant.tokenizer.encode_whole(prefix, None, limit, false)?.tokens;
            let is_closed = alone.last().is_some_and(|&last| variant.tokenizer.is_special(last));
            reading.skipped = alone.len() - usize::from(is_closed);
        }
        Ok(Self { reading, places: whole.places, is_truncated: whole.dropped > 0, is_chat })
    }
}

/// The most tokens of a text.
fn limit(variant: &Variant, settings: &Settings) -> Result<usize, Error> {
    let model = &variant.model;
    match (settings.ctx_size, model.position_limit()) {
        (0, _) => {
            let stated = model.head().max_tokens.or(variant.tokenizer.truncation()?.max_length);
            Ok(stated.into_iter().chain(model.trained_context()).min().unwrap_or(usize::MAX))
        }
        (asked, Some(positions)) if asked > positions => {
            let problem = format!(" is {asked}, and this model has no position beyond {positions}");
            Err(Error::Limit(Message::about(Setting::CtxSize, problem)))
        }
        (asked, _) => Ok(asked),
    }
}

/// The prompt of a sentence-transformers model that goes before the text.
fn prefix<'a>(head: &'a HeadConfig, settings: &Settings) -> Result<&'a str, Error> {
    let Some(name) = settings.prompt_name.as_ref().or(head.default_prompt.as_ref()) else { return Ok("") };
    head.prompts.get(name).map(String::as_str).ok_or_else(|| {
        let known: Vec<_> = head.prompts.keys().map(String::as_str).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        Error::Setting(Message::about(
            Setting::PromptName,
            format!(" is {name:?}, and the model's prompts are {known}"),
        ))
    })
}

/// `text` in lower case, but for its special tokens.
fn lowercased(text: &str, tokenizer: &Tokenizer) -> Result<String, Error> {
    let tokens = tokenizer.encode(text, Encoding { bos: false, eos: false, parse_special: true })?;
    let (mut lower, mut rest) = (String::new(), text);
    for token in tokens.into_iter().filter(|&token| tokenizer.is_special(token)) {
        let special = String::from_utf8_lossy(&tokenizer.bytes(token)).into_owned();
        if let Some((before, after)) = rest.split_once(&special) {
            lower += &(before.to_lowercase() + &special);
            rest = after;
        }
    }
    Ok(lower + &rest.to_lowercase())
}

/// llama.cpp's template for a reranker. What the query holds is never taken for a blank.
fn filled(template: &str, query: &str, document: &str) -> String {
    Vec::from_iter(template.split("{query}").map(|part| part.replace("{document}", document))).join(query)
}

fn of_chat(messages: Vec<Value>, variant: &Variant, settings: &Settings, limit: usize) -> Result<Whole, Error> {
    let tokens_of = |messages| Conversation::new(messages, variant, settings)?.tokens_as_finished();
    let tokens = tokens_of(messages)?;
    let mut ending = if variant.tokenizer.truncation()?.is_from_left { limit } else { 0 };
    // sentence-transformers keeps what the template writes after the text, because that is what it pools.
    if tokens.len() > limit && ending == 0 && variant.model.head().is_chat {
        let [one, other] = ["a", "0"].map(|text| tokens_of(vec![json!({"role": "user", "content": text})]));
        ending = one?.iter().rev().zip(other?.iter().rev()).take_while(|(a, b)| a == b).count();
    }
    Ok(cut(tokens, limit, ending))
}

/// At most `limit` of the `tokens`, of which `ending` are their last.
fn cut(mut tokens: Vec<Token>, limit: usize, ending: usize) -> Whole {
    let mut whole = Whole::default();
    whole.dropped = tokens.len().saturating_sub(limit);
    if whole.dropped > 0 {
        let start = limit.saturating_sub(ending);
        tokens.drain(start..start + whole.dropped);
    }
    whole.tokens = tokens;
    whole
}
