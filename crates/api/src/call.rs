//! A request's body, sorted into what shapes the response and what makes the row.

use engine::{Engine, Error, PartialSettings, Prompt, ResultSize, Row};
use serde_json::{Map, Value, json};
use text::{Encoding, Tokenizer};

use crate::reply::THINKING;
use crate::tool_calls::MARKERS;
use crate::tools::Tools;

/// The fields, of OpenAI's and of other servers, that cannot change an answer.
const UNUSED: &str = "user metadata store service_tier safety_identifier prompt_cache_key prompt_cache_retention \
    prediction cache_prompt id_slot return_tokens return_token_ids timings_per_token";

/// Encoder-decoders have no chat template, and take one text.
const JOINED_MESSAGES: &str = "{{ messages | map(attribute='content') | join('\\n') }}";

/// Which kind of completion is asked for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Route {
    /// `/v1/chat/completions`
    Chat,
    /// `/v1/completions`
    Text,
}

/// What a request says about its response.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Call {
    /// Where it was sent.
    pub route: Route,
    /// The model that it names.
    pub model: Option<String>,
    /// The number of choices for each prompt.
    pub n: usize,
    /// Whether it wants chunks.
    pub stream: bool,
    /// Whether those end with the usage.
    pub streams_usage: bool,
    /// Whether a choice's text begins with the prompt.
    pub echo: bool,
    /// `None` if the model's text is never taken for a call.
    pub(crate) tools: Option<Tools>,
    /// Those of a plain completion. A chat has none here.
    pub(crate) prompts: Vec<Prompt>,
}

type Body = Map<String, Value>;

fn refusal<T>(problem: impl Into<String>) -> Result<T, Error> {
    Err(Error::Input(problem.into()))
}

fn take<T>(body: &mut Body, key: &str, kind: &str, read: impl Fn(&Value) -> Option<T>) -> Result<Option<T>, Error> {
    let wrong = || Error::Input(format!("{key} must be {kind}"));
    body.shift_remove(key).map(|value| read(&value).ok_or_else(wrong)).transpose()
}

fn take_flag(body: &mut Body, key: &str) -> Result<Option<bool>, Error> {
    take(body, key, "true or false", Value::as_bool)
}

impl Call {
    /// Also gives the keys for a [`JsonRow`](engine::JsonRow), with `lora` as it came. A field that would change the
    /// answer and is not supported is an error, here or in [`Call::rows`].
    pub fn parse(route: Route, mut body: Body) -> Result<(Self, Body), Error> {
        body.retain(|key, value| !value.is_null() && UNUSED.split_whitespace().all(|unused| unused != key));
        let count = |value: &Value| value.as_u64().filter(|&count| count > 0).and_then(|count| count.try_into().ok());
        let mut call = Self {
            route,
            model: take(&mut body, "model", "a string", |name| name.as_str().map(String::from))?,
            n: take(&mut body, "n", "a whole number above 0", count)?.unwrap_or(1),
            stream: take_flag(&mut body, "stream")?.unwrap_or(false),
            streams_usage: body.shift_remove("stream_options").is_some_and(|options| options["include_usage"] == true),
            echo: take_flag(&mut body, "echo")?.unwrap_or(false),
            tools: None,
            prompts: Vec::new(),
        };
        for (key, only) in [("best_of", json!(call.n)), ("suffix", json!("")), ("modalities", json!(["text"]))] {
            if body.shift_remove(key).is_some_and(|value| value != only) {
                return refusal(format!("{key} is supported only as {only}"));
            }
        }
        let (wanted, other) = if route == Route::Chat { ("messages", "prompt") } else { ("prompt", "messages") };
        if !body.contains_key(wanted) || body.contains_key(other) {
            return refusal(format!("this route takes {wanted}, and not {other}"));
        }
        // OpenAI's clients send the older name beside the newer one.
        if body.contains_key("max_completion_tokens") && body.get("max_tokens") == body.get("max_completion_tokens") {
            body.shift_remove("max_tokens");
        }
        match route {
            Route::Chat => call.read_chat(&mut body)?,
            Route::Text => call.read_text(&mut body)?,
        }
        Ok((call, body))
    }

    fn read_text(&mut self, body: &mut Body) -> Result<(), Error> {
        self.prompts = prompts(&std::mem::replace(&mut body["prompt"], "".into()))?;
        // Here this is the number of candidates.
        if let Some(count) = body.get("logprobs").filter(|count| count.is_number()).cloned() {
            body.insert("logprobs".into(), true.into());
            if body.insert("top_logprobs".into(), count.clone()).is_some_and(|other| other != count) {
                return refusal("logprobs and top_logprobs give two different numbers of candidates");
            }
        }
        imply_logprobs(body)?;
        if self.echo && body.get("logprobs") == Some(&Value::Bool(true)) {
            body.insert("prompt_logprobs".into(), true.into());
        }
        if body.contains_key("tools") { refusal("tools need /v1/chat/completions") } else { Ok(()) }
    }

    fn read_chat(&mut self, body: &mut Body) -> Result<(), Error> {
        if self.echo {
            return refusal("echo needs /v1/completions");
        }
        imply_logprobs(body)?;
        if take(body, "reasoning_effort", "\"none\", or absent", |effort| (effort == "none").then_some(()))?.is_some() {
            body.insert("reasoning".into(), "off".into());
        }
        body["messages"].as_array_mut().into_iter().flatten().try_for_each(fit_to_templates)?;
        let choice = body.shift_remove("tool_choice").unwrap_or("auto".into());
        let allows_several = take_flag(body, "parallel_tool_calls")?.unwrap_or(true);
        self.tools = Tools::new(body.get("tools"), &choice, allows_several)?;
        // Earlier calls cannot be written without the tools.
        let has_results = body["messages"].as_array().into_iter().flatten().any(|message| message["role"] == "tool");
        if self.tools.is_none() && !has_results {
            body.shift_remove("tools");
        }
        Ok(())
    }

    /// How many choices its response has.
    pub fn choices(&self) -> usize {
        self.prompts.len().max(1).saturating_mul(self.n)
    }

    /// Whether its rows must follow the schemas of its tools.
    pub fn constrains_calls(&self) -> bool {
        self.tools.as_ref().is_some_and(|tools| tools.schema(None).is_some())
    }

    /// A row for each of its prompts. `row` has been made from its keys, and has its adapters.
    pub fn rows(&self, mut row: Row, engine: &Engine) -> Result<impl Iterator<Item = Row> + use<>, Error> {
        if let Some(key) = row.meta.keys().next() {
            return refusal(format!("the field {key:?} is not supported"));
        }
        let prompts = match self.route {
            Route::Text => {
                keep_plain(&mut row.settings);
                self.prompts.clone()
            }
            Route::Chat => {
                self.fit_chat(&mut row, engine)?;
                vec![std::mem::replace(&mut row.prompt, Prompt::Messages(Vec::new()))]
            }
        };
        Ok(prompts.into_iter().map(move |prompt| {
            let mut own = row.clone();
            own.prompt = prompt;
            own
        }))
    }

    fn fit_chat(&self, row: &mut Row, engine: &Engine) -> Result<(), Error> {
        let adapters = row.adapters.as_deref().unwrap_or(engine.default_adapters());
        let settings = &mut row.settings;
        if settings.chat_template.is_none() && engine.chat_template_with(adapters)?.is_none() {
            if !engine.model().has_encoder() {
                return refusal("this model has no chat template; use /v1/completions, or load the model with one");
            }
            settings.chat_template = Some(Some(JOINED_MESSAGES.into()));
        }
        if let Some(schema) = self.tools.as_ref().and_then(|tools| tools.schema(settings.json_schema.clone().flatten()))
        {
            settings.json_schema = Some(Some(schema));
        }
        let tokenizer = engine.tokenizer_with(adapters)?;
        let of_calls = if self.tools.is_some() { MARKERS } else { &[] };
        if THINKING.as_flattened().iter().chain(of_calls).any(|marker| has_special_token(marker, &tokenizer)) {
            settings.special = Some(true);
        }
        Ok(())
    }

    /// The memory that it takes to turn a result of this size into a choice of the response, and to hold that as text.
    pub fn response_bytes(&self, size: ResultSize) -> usize {
        const TOKEN_BYTES: usize = 200;
        // A chat spells out each token's bytes as numbers.
        let logprob_bytes = if self.route == Route::Chat { 1200 } else { 300 };
        size.tokens.saturating_mul(TOKEN_BYTES).saturating_add(size.logprobs.saturating_mul(logprob_bytes))
    }
}

fn prompts(value: &Value) -> Result<Vec<Prompt>, Error> {
    let one = |value: &Value| match value {
        Value::String(text) => Some(Prompt::Text(text.clone())),
        tokens => serde::Deserialize::deserialize(tokens).ok().map(Prompt::Tokens),
    };
    let prompts = one(value).map(|prompt| vec![prompt]).or_else(|| value.as_array()?.iter().map(one).collect());
    prompts.map_or_else(|| refusal("prompt must be a text, a list of token ids, or a list of either"), Ok)
}

/// The engine's defaults for chats must not turn a plain prompt into one.
fn keep_plain(settings: &mut PartialSettings) {
    settings.chat.get_or_insert(false);
    settings.system_prompt.get_or_insert(None);
    settings.chat_template_kwargs.get_or_insert(None);
    settings.tools.get_or_insert_default();
    if settings.chat != Some(true) {
        settings.chat_template.get_or_insert(None);
    }
}

fn has_special_token(text: &str, tokenizer: &Tokenizer) -> bool {
    let tokens = tokenizer.encode(text, Encoding { bos: false, eos: false, parse_special: true }).unwrap_or_default();
    tokens.iter().any(|&token| tokenizer.is_special(token) && Some(token) != tokenizer.unknown())
}

/// A response has the candidates only inside its log-probabilities.
fn imply_logprobs(body: &mut Body) -> Result<(), Error> {
    let wants_candidates = body.get("top_logprobs").is_some_and(|count| *count != 0);
    if wants_candidates && *body.entry("logprobs").or_insert(json!(true)) != true {
        return refusal("top_logprobs needs logprobs to be true");
    }
    Ok(())
}

/// Chat templates know `system`, expect a content in every message, and take a call's arguments as an object.
fn fit_to_templates(message: &mut Value) -> Result<(), Error> {
    let Some(fields) = message.as_object_mut() else { return Ok(()) };
    fields.retain(|_, value| !value.is_null());
    match fields.get("role").and_then(Value::as_str) {
        Some("developer") => fields["role"] = "system".into(),
        Some("assistant") => _ = fields.entry("content").or_insert("".into()),
        Some("system" | "user" | "tool") => {}
        _ => return refusal("a message's role must be system, developer, user, assistant or tool"),
    }
    if !fields.get("content").is_some_and(|content| content.is_string() || content.is_array()) {
        return refusal("a message's content must be a text, or a list of text parts");
    }
    for call in fields.get_mut("tool_calls").and_then(Value::as_array_mut).into_iter().flatten() {
        if let Some(arguments) = call.pointer_mut("/function/arguments")
            && let Some(Ok(parsed)) = arguments.as_str().map(|text| text::json::parse(text.as_bytes()))
        {
            *arguments = parsed;
        }
    }
    Ok(())
}
