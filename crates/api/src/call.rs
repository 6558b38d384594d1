//! A request's body, sorted into what shapes the response and what makes the row.

use engine::{Engine, Error, PartialSettings, Prompt, Purpose, ResultSize, Row};
use serde_json::{Value, json};

use crate::body::{self, Body, refusal, take, take_flag, take_only};
use crate::route::Route;
use crate::{messages, responses};

/// Encoder-decoders have no chat template, and take one text.
const JOINED_MESSAGES: &str = "{{ messages | map(attribute='content') | join('\\n') }}";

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
    /// The fields that a response of the Responses API repeats.
    pub(crate) echoed: Value,
    /// The tools of the Messages API whose arguments are streamed before they are known to be valid.
    pub(crate) eager_tools: Vec<String>,
    /// Those of a plain completion. A chat has none here.
    pub(crate) prompts: Vec<Prompt>,
}

impl Call {
    /// Also gives the keys for a [`JsonRow`](engine::JsonRow), with `lora` as it came. A field that would change the
    /// answer and is not supported is an error, here or in [`Call::rows`].
    pub fn parse(route: Route, mut body: Body) -> Result<(Self, Body), Error> {
        let echoed = if route == Route::Responses { responses::request::echoed(&body) } else { Value::Null };
        let eager_tools = messages::request::eager_tools(&body);
        body::drop_unused(&mut body);
        match route {
            Route::Responses => responses::request::translate(&mut body)?,
            Route::Messages => messages::request::translate(&mut body)?,
            Route::Chat | Route::Text => {}
        }
        let count = |value: &Value| value.as_u64().filter(|&count| count > 0).and_then(|count| count.try_into().ok());
        let mut call = Self {
            route,
            model: take(&mut body, "model", "a string", |name| name.as_str().map(String::from))?,
            n: take(&mut body, "n", "a whole number above 0", count)?.unwrap_or(1),
            stream: take_flag(&mut body, "stream")?.unwrap_or(false),
            streams_usage: body.shift_remove("stream_options").is_some_and(|options| options["include_usage"] == true),
            echo: take_flag(&mut body, "echo")?.unwrap_or(false),
            echoed,
            eager_tools,
            prompts: Vec::new(),
        };
        for (key, only) in [("best_of", json!(call.n)), ("suffix", json!("")), ("modalities", json!(["text"]))] {
            take_only(&mut body, key, &only)?;
        }
        let (wanted, other) = if route == Route::Text { ("prompt", "messages") } else { ("messages", "prompt") };
        if !body.contains_key(wanted) || body.contains_key(other) {
            return refusal(wanted, format!("this route takes {wanted}, and not {other}"));
        }
        // To OpenAI a negative seed is one like any other. -1 draws one, as on llama-server.
        if let Some(seed) = body.get("seed").and_then(Value::as_i64).filter(|&seed| seed < -1) {
            body["seed"] = (seed & i64::MAX).into();
        }
        // OpenAI's clients send the older name beside the newer one.
        if body.contains_key("max_completion_tokens") && body.get("max_tokens") == body.get("max_completion_tokens") {
            body.shift_remove("max_tokens");
        }
        match route {
            Route::Text => call.read_text(&mut body)?,
            _ => call.read_chat(&mut body)?,
        }
        Ok((call, body))
    }

    fn read_text(&mut self, body: &mut Body) -> Result<(), Error> {
        self.prompts = prompts("prompt", &std::mem::replace(&mut body["prompt"], "".into()))?;
        // Here this is the number of candidates.
        if let Some(count) = body.get("logprobs").filter(|count| count.is_number()).cloned() {
            body.insert("logprobs".into(), true.into());
            if body.insert("top_logprobs".into(), count.clone()).is_some_and(|other| other != count) {
                return refusal("logprobs", "logprobs and top_logprobs give two different numbers of candidates");
            }
        }
        imply_logprobs(body)?;
        if self.echo && body.get("logprobs") == Some(&Value::Bool(true)) {
            body.insert("prompt_logprobs".into(), true.into());
        }
        if body.contains_key("tools") { refusal("tools", "tools need /v1/chat/completions") } else { Ok(()) }
    }

    fn read_chat(&self, body: &mut Body) -> Result<(), Error> {
        if self.echo {
            return refusal("echo", "echo needs /v1/completions");
        }
        imply_logprobs(body)?;
        // It is a hint, for which open models have no input.
        let is_level = |level: &Value| ["low", "medium", "high"].iter().any(|known| level == known).then_some(());
        take(body, "verbosity", "low, medium or high", is_level)?;
        body["messages"].as_array_mut().into_iter().flatten().try_for_each(check_message)?;
        if body
            .get("tools")
            .and_then(Value::as_array)
            .into_iter()
            .flatten()
            .any(|tool| !tool["function"]["name"].is_string())
        {
            return refusal("tools", "each of tools must have a function with a name");
        }
        Ok(())
    }

    /// How many choices its response has.
    pub fn choices(&self) -> usize {
        self.prompts.len().max(1).saturating_mul(self.n)
    }

    /// A copy of `row` for each prompt. The caller has built `row` from the keys that [`Call::parse`] gave, with its adapters.
    pub fn rows(&self, mut row: Row, engine: &Engine) -> Result<impl Iterator<Item = Row> + use<>, Error> {
        if let Some(key) = row.meta.keys().next() {
            return refusal(key, format!("the field {key:?} is not supported"));
        }
        row.purpose = Some(Purpose::Generate);
        let prompts = match self.route {
            Route::Text => {
                keep_plain(&mut row.settings);
                self.prompts.clone()
            }
            _ => {
                ensure_template(&mut row, engine)?;
                vec![std::mem::replace(&mut row.prompt, Prompt::Messages(Vec::new()))]
            }
        };
        Ok(prompts.into_iter().map(move |prompt| {
            let mut own = row.clone();
            own.prompt = prompt;
            own
        }))
    }

    /// The memory that it takes to turn a result of this size into a choice of the response, and to hold that as text.
    pub fn response_bytes(&self, size: ResultSize) -> usize {
        const TOKEN_BYTES: usize = 200;
        // A chat spells out each token's bytes as numbers.
        let logprob_bytes = if self.route == Route::Text { 300 } else { 1200 };
        size.tokens.saturating_mul(TOKEN_BYTES).saturating_add(size.logprobs.saturating_mul(logprob_bytes))
    }
}

pub(crate) fn prompts(key: &str, value: &Value) -> Result<Vec<Prompt>, Error> {
    let one = |value: &Value| match value {
        Value::String(text) => Some(Prompt::Text(text.clone())),
        tokens => serde::Deserialize::deserialize(tokens).ok().map(Prompt::Tokens),
    };
    let prompts = one(value).map(|prompt| vec![prompt]).or_else(|| value.as_array()?.iter().map(one).collect());
    prompts.map_or_else(|| refusal(key, format!("{key} must be a text, a list of token ids, or a list of either")), Ok)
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

fn ensure_template(row: &mut Row, engine: &Engine) -> Result<(), Error> {
    let adapters = row.adapters.as_deref().unwrap_or(engine.default_adapters());
    if row.settings.chat_template.is_none() && engine.chat_template_with(adapters)?.is_none() {
        engine.purpose_of(row)?;
        if !engine.model().has_encoder() {
            return refusal(
                "model",
                "this model has no chat template; use /v1/completions, or load the model with one",
            );
        }
        row.settings.chat_template = Some(Some(JOINED_MESSAGES.into()));
    }
    Ok(())
}

/// A response has the candidates only inside its log-probabilities.
fn imply_logprobs(body: &mut Body) -> Result<(), Error> {
    let wants_candidates = body.get("top_logprobs").is_some_and(|count| *count != 0);
    if wants_candidates && *body.entry("logprobs").or_insert(json!(true)) != true {
        return refusal("top_logprobs", "top_logprobs needs logprobs to be true");
    }
    Ok(())
}

fn check_message(message: &mut Value) -> Result<(), Error> {
    if ["system", "developer", "user", "assistant", "tool"].iter().all(|role| message["role"] != *role) {
        return refusal("messages", "a message's role must be system, developer, user, assistant or tool");
    }
    match &message["content"] {
        Value::String(_) | Value::Array(_) => {}
        Value::Null if message["role"] == "assistant" => message["content"] = "".into(),
        _ => return refusal("messages", "a message's content must be a text, or a list of text parts"),
    }
    Ok(())
}
