//! How a chat's reply is read, and what a constraint lets it have around its answer.

use graph::Token;
use sampler::{Calls, ReplyGrammar, Spelling};
use serde::Deserialize;
use serde_json::Value;
use text::reply::{Options, Reader};
use xxhash_rust::xxh3::xxh3_64;

use crate::error::Error;
use crate::rows::conversation::Conversation;
use crate::rows::tools::Offer;
use crate::settings::list::Settings;

/// The reader for the reply to `prompt`, and the reply's grammar. That is the default if nothing needs one.
pub(crate) fn reader_and_grammar(
    conversation: &Conversation,
    prompt: &[Token],
    has_encoder: bool,
    settings: &Settings,
) -> Result<(Reader, ReplyGrammar), Error> {
    let offer = Offer::new(settings)?;
    let has_grammar = settings.grammar().is_some();
    let mut options = Options::default();
    options.reads_calls = !offer.functions.is_empty() || settings.read_calls;
    options.tools = settings.tools.clone();
    options.has_one_call = !settings.parallel_tool_calls;
    options.is_verbatim = has_grammar;
    options.shows_special = settings.special;
    options.id_seed = xxh3_64(&Vec::from_iter(prompt.iter().flat_map(|token| token.to_le_bytes())));
    let mut reader = Reader::new(&conversation.template.replies, options);
    if !has_encoder {
        reader.follow(prompt, &conversation.begun_text());
    }

    let mut grammar = ReplyGrammar::default();
    let mut markers = Vec::new();
    if let Some(functions) = offer.schemas(has_grammar).filter(|_| settings.continuations.is_empty()) {
        let written = reader.hold_calls_to_spellings(conversation.are_tools_spelled_out);
        let spellings: Vec<_> = written.iter().filter_map(|spelling| Spelling::deserialize(spelling).ok()).collect();
        if spellings.is_empty() {
            return Err(Error::setting(
                "{tool_choice} or a strict tool needs a constraint, and none can spell this model's form of call",
            ));
        }
        written.iter().for_each(|spelling| collect_texts(spelling, &mut markers));
        let may_be_several = settings.parallel_tool_calls && !offer.is_one_named;
        grammar.calls = Some(Calls { spellings, functions, are_required: offer.is_call_required, may_be_several });
    }
    if let Some(thinking) = reader.thinking().filter(|_| has_grammar || grammar.calls.is_some()) {
        markers.extend(thinking.open.iter().chain([&thinking.close]).cloned());
        grammar.thinking_start = thinking.open;
        grammar.thinking_end = Some(thinking.close);
    }
    for text in &markers {
        let controls = reader.format().controls_in(text).into_iter();
        grammar.controls.extend(controls.map(|(span, token)| (text[span].to_owned(), token)));
    }
    grammar.controls.sort();
    grammar.controls.dedup();
    Ok((reader, grammar))
}

fn collect_texts(value: &Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => texts.push(text.clone()),
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => fields.values().for_each(|field| collect_texts(field, texts)),
        _ => {}
    }
}
