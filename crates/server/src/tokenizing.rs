//! The routes about the tokenizer, as vLLM, llama-server and lm-eval know them.

use api::Route;
use engine::{Error, Token};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use text::Encoding;

use crate::adapters;
use crate::body::Body;
use crate::refusal::Refusal;
use crate::rows::Asked;
use crate::state::State;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Text {
    model: Option<String>,
    prompt: Option<String>,
    content: Option<String>,
    #[serde(alias = "add_special")]
    add_special_tokens: Option<bool>,
    parse_special: Option<bool>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tokens {
    model: Option<String>,
    tokens: Vec<Token>,
}

/// As a [`Value`], millions of tokens would take twenty times the memory.
#[derive(Serialize)]
pub(crate) struct Tokenized {
    count: usize,
    tokens: Vec<Token>,
}

/// The prompt that a request on `route` would get. `bytes` is the size that `body` had as text.
fn prompt_of(route: Route, state: &State, body: Map<String, Value>, bytes: usize) -> Result<Vec<Token>, Refusal> {
    let Asked { call, row, fields, .. } = Asked::parse(route, state, body, bytes)?;
    let tokens = call
        .rows(row, &state.engine)
        .and_then(|mut rows| state.engine.prompt_tokens(rows.next().expect("a chat has a row")));
    tokens.map_err(|error| Refusal::from(error).in_terms_of(&fields))
}

pub(crate) fn count(route: Route, state: &State, body: &Body) -> Result<Value, Refusal> {
    let mut counted = json!({"input_tokens": prompt_of(route, state, body.parse()?, body.size())?.len()});
    if route == Route::Responses {
        counted["object"] = "response.input_tokens".into();
    }
    Ok(counted)
}

pub(crate) fn tokenize(state: &State, body: &Body) -> Result<Tokenized, Refusal> {
    let mut fields: Map<String, Value> = body.parse()?;
    if fields.contains_key("messages") {
        // The template writes all special tokens.
        fields.retain(|key, value| key != "add_special_tokens" || *value != false);
        if let Some(adds) = fields.shift_remove("add_generation_prompt").filter(|adds| *adds == false)
            && let Some(variables) = fields.entry("chat_template_kwargs").or_insert(json!({})).as_object_mut()
        {
            variables.insert("add_generation_prompt".into(), adds);
        }
        let tokens = prompt_of(Route::Chat, state, fields, body.size())?;
        return Ok(Tokenized { count: tokens.len(), tokens });
    }
    let request = Text::deserialize(fields)
        .map_err(|error| Refusal::bad_request(format!("the body is not a valid request: {error}")))?;
    // vLLM takes a prompt and adds the special tokens, and llama-server takes a content and does not.
    let (text, usually_adds) = match (request.prompt, request.content) {
        (Some(text), None) => (text, true),
        (None, Some(text)) => (text, false),
        _ => return Err(Refusal::bad_request("give exactly one of prompt, content and messages")),
    };
    let adds = request.add_special_tokens.unwrap_or(usually_adds);
    let encoding = Encoding { bos: adds, eos: adds, parse_special: request.parse_special.unwrap_or(true) };
    let tokenizer = state.engine.tokenizer_with(&adapters::choose(state, request.model.as_deref(), None)?.adapters)?;
    let tokens = tokenizer.encode(&text, encoding).map_err(Error::from)?;
    Ok(Tokenized { count: tokens.len(), tokens })
}

pub(crate) fn detokenize(state: &State, body: &Body) -> Result<Value, Refusal> {
    let Tokens { model, tokens } = body.parse()?;
    let tokenizer = state.engine.tokenizer_with(&adapters::choose(state, model.as_deref(), None)?.adapters)?;
    if let Some(token) = tokens.iter().find(|&&token| token as usize >= tokenizer.size()) {
        return Err(Refusal::bad_request(format!(
            "the token {token} is beyond the vocabulary of {}",
            tokenizer.size()
        )));
    }
    let bytes: Vec<_> = tokens.iter().flat_map(|&token| tokenizer.bytes(token)).collect();
    let text = String::from_utf8_lossy(&bytes);
    let text = text.strip_prefix(' ').filter(|_| tokenizer.adds_space()).unwrap_or(&text);
    Ok(json!({"prompt": text, "content": text}))
}

pub(crate) fn describe(state: &State) -> Result<Value, Refusal> {
    let adapters = adapters::choose(state, None, None)?.adapters;
    let tokenizer = state.engine.tokenizer_with(&adapters)?;
    let piece = |token: Option<Token>| tokenizer.piece(token?);
    Ok(json!({
        "eos_token": piece(tokenizer.eos()),
        "bos_token": piece(tokenizer.bos()),
        "pad_token": piece(tokenizer.padding()),
        "chat_template": state.engine.chat_template_with(&adapters)?,
    }))
}
