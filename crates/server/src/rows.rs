//! From a request's body to the engine's rows. Nothing here opens a file.

use engine::{AdapterChoice, JsonRow, PartialSettings, Prompt, Row, Setting};
use openai::Route;
use serde_json::{Map, Value};

use crate::refusal::Refusal;
use crate::state::State;

const MAX_BEAMS: usize = 16;
const MAX_TOP_LOGPROBS: usize = 64;
const MAX_CONTINUATIONS: usize = 1000;
/// Encoder-decoders have no chat template, and take one text.
const JOINED_MESSAGES: &str = "{{ messages | map(attribute='content') | join('\\n') }}";

/// A row for each of the request's prompts.
pub(crate) fn rows(
    state: &State,
    route: Route,
    mut keys: Map<String, Value>,
    adapters: Vec<AdapterChoice>,
) -> Result<Vec<Row>, Refusal> {
    let listed = keys.get_mut("prompt").map(|prompt| prompts(std::mem::replace(prompt, "".into()))).transpose()?;
    let written = JsonRow::new(keys)?;
    if let Some((setting, _)) = written.files.first() {
        return Err(Refusal::bad_request(format!("{}_file names a file, which no request can", setting.name())));
    }
    let mut settings = PartialSettings::from_json(&written.settings)?;
    check_limits(state, &settings)?;
    if route == Route::Chat && state.engine.chat_template_with(&adapters)?.is_none() {
        if !state.engine.model().has_encoder() {
            return Err(Refusal::bad_request(
                "this model has no chat template; use /v1/completions, or start the server with one",
            ));
        }
        settings.chat_template = Some(Some(JOINED_MESSAGES.into()));
    }
    let row = |prompt| {
        let mut row = Row::new(prompt);
        row.settings = settings.clone();
        row.adapters = Some(adapters.clone());
        row
    };
    let prompts = listed.unwrap_or(vec![written.prompt]);
    check_count(state, prompts.len())?;
    Ok(prompts.into_iter().map(row).collect())
}

/// Refuses a request that would not fit in an empty queue.
pub(crate) fn check_count(state: &State, choices: usize) -> Result<(), Refusal> {
    const MAX_CHOICES: usize = 128;
    let limit = MAX_CHOICES.min(state.options.max_rows);
    if choices > limit {
        return Err(Refusal::bad_request(format!("n times the number of prompts is above the limit of {limit}")));
    }
    Ok(())
}

fn prompts(value: Value) -> Result<Vec<Prompt>, Refusal> {
    let one = |value: &Value| match value {
        Value::String(text) => Some(Prompt::Text(text.clone())),
        tokens => serde::Deserialize::deserialize(tokens).ok().map(Prompt::Tokens),
    };
    let prompts = one(&value).map(|prompt| vec![prompt]).or_else(|| value.as_array()?.iter().map(one).collect());
    prompts.ok_or_else(|| Refusal::bad_request("prompt must be a text, a list of token ids, or a list of either"))
}

fn check_limits(state: &State, settings: &PartialSettings) -> Result<(), Refusal> {
    if settings.has(Setting::ChatTemplate) {
        return Err(Refusal::bad_request("a request cannot send a chat_template; start the server with one"));
    }
    let own_context =
        Some(state.engine.settings().resolve(&PartialSettings::default())?.ctx_size).filter(|&size| size > 0);
    let context = own_context.or(state.engine.model().trained_context()).unwrap_or(usize::MAX);
    // Zero is the model's own, which may be more than the server allows.
    let asked_context =
        settings.ctx_size.map(|size| if size == 0 && own_context.is_some() { usize::MAX } else { size });
    let limits = [
        (Setting::NumBeams, settings.num_beams, MAX_BEAMS),
        (Setting::TopLogprobs, settings.top_logprobs, MAX_TOP_LOGPROBS),
        (Setting::Continuations, settings.continuations.as_ref().map(Vec::len), MAX_CONTINUATIONS),
        (Setting::CtxSize, asked_context, context),
    ];
    match limits.into_iter().find(|&(_, value, limit)| value > Some(limit)) {
        Some((setting, _, limit)) => {
            Err(Refusal::bad_request(format!("{} is above the limit of {limit}", setting.name())))
        }
        None => Ok(()),
    }
}
