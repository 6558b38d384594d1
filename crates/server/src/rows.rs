//! From a request's body to the engine's rows. Nothing here opens a file.

use api::{Call, Fields, Route};
use engine::{JsonRow, Lookahead, PartialSettings, Prompt, Row, Setting};
use serde_json::{Map, Value};

use crate::adapters::{self, Chosen};
use crate::refusal::Refusal;
use crate::state::State;

const MAX_CHOICES: usize = 128;
const MAX_BEAMS: usize = 16;
const MAX_TOP_LOGPROBS: usize = 64;
const MAX_CONTINUATIONS: usize = 1000;
const MAX_MESSAGES: usize = 10_000;
/// Each of these costs time at every token.
const MAX_STOPS: usize = 256;
const MAX_STOP_BYTES: usize = 1024;
const MAX_LOOKAHEAD_GUESSES: usize = 256;
/// The prompt is tokenized again with each continuation, so this bounds their number times the body's size.
pub(crate) const MAX_TOKENIZED_BYTES: usize = 32 << 20;

/// A request that has been parsed, has its adapters, and is within the limits.
pub(crate) struct Asked {
    pub call: Call,
    /// For [`Call::rows`].
    pub row: Row,
    /// What the log and the metrics call its adapters.
    pub adapter_label: String,
    pub fields: Fields,
}

impl Asked {
    /// `bytes` is the size that `body` had as text.
    pub fn parse(route: Route, state: &State, body: Map<String, Value>, bytes: usize) -> Result<Self, Refusal> {
        let fields = Fields::of(&body);
        Self::read(route, state, body, bytes, &fields).map_err(|refusal| refusal.in_terms_of(&fields))
    }

    fn read(
        route: Route,
        state: &State,
        body: Map<String, Value>,
        bytes: usize,
        fields: &Fields,
    ) -> Result<Self, Refusal> {
        let (call, mut keys) = Call::parse(route, body)?;
        let Chosen { adapters, label } = adapters::choose(state, call.model.as_deref(), keys.shift_remove("lora"))?;
        let written = JsonRow::new(keys)?;
        if let Some((setting, _)) = written.files.first() {
            let key = format!("{}_file", setting.name());
            return Err(Refusal::bad_request(format!("{key} names a file, which no request can")).of_key(&key));
        }
        let mut row = Row::new(written.prompt);
        row.settings = PartialSettings::from_json(&written.settings)?;
        row.meta = written.meta;
        row.adapters = Some(adapters);
        check_limits(state, &row.settings, bytes)?;
        if matches!(&row.prompt, Prompt::Messages(messages) if messages.len() > MAX_MESSAGES) {
            return Err(above_limit("the number of messages", MAX_MESSAGES).of_key("messages"));
        }
        let most_choices = MAX_CHOICES.min(state.options.max_rows);
        if call.choices() > most_choices {
            return Err(above_limit("n times the number of prompts", most_choices).of_key("n"));
        }
        Ok(Self { call, row, adapter_label: label, fields: fields.clone() })
    }

    /// Whether preparing it can take long even though its body is small.
    pub fn is_slow_to_prepare(&self) -> bool {
        let mut slow = Setting::CONSTRAINTS.iter().chain(&[Setting::Continuations]);
        let settings = &self.row.settings;
        let has_strict_tool = settings.tools.iter().flatten().any(|tool| tool["function"]["strict"] == true);
        let has_choice = settings.tool_choice.as_ref().is_some_and(|choice| choice != "auto" && choice != "none");
        has_strict_tool || has_choice || slow.any(|&setting| settings.has(setting))
    }
}

pub(crate) fn above_limit(what: &str, limit: usize) -> Refusal {
    Refusal::bad_request(format!("{what} is above the limit of {limit}"))
}

fn check_limits(state: &State, settings: &PartialSettings, body_bytes: usize) -> Result<(), Refusal> {
    if settings.has(Setting::ChatTemplate) {
        return Err(Refusal::bad_request("a request cannot send a chat_template; start the server with one")
            .of_key("chat_template"));
    }
    let own_context =
        Some(state.engine.settings().resolve(&PartialSettings::default())?.ctx_size).filter(|&size| size > 0);
    let context = own_context.or(state.engine.model().trained_context()).unwrap_or(usize::MAX);
    // Zero is the model's own, which may be more than the server allows.
    let asked_context =
        settings.ctx_size.map(|size| if size == 0 && own_context.is_some() { usize::MAX } else { size });
    let continuations = settings.continuations.as_ref().map_or(0, Vec::len);
    let stops = [&settings.stop, &settings.reverse_prompt, &settings.dry_sequence_breaker];
    let stops: Vec<_> = stops.into_iter().flatten().flatten().collect();
    // The continuations themselves are tokenized once.
    let continued_bytes: usize = settings.continuations.iter().flatten().map(String::len).sum();
    let tokenized_bytes = continuations.saturating_mul(body_bytes.saturating_sub(continued_bytes));
    let longest_stop = stops.iter().map(|stop| stop.len()).max();
    let guesses = settings.lookahead.as_ref().map(Lookahead::guesses);
    let limits = [
        (Setting::NumBeams, "num_beams", settings.num_beams, MAX_BEAMS),
        (Setting::TopLogprobs, "top_logprobs", settings.top_logprobs, MAX_TOP_LOGPROBS),
        (Setting::Continuations, "continuations", Some(continuations), MAX_CONTINUATIONS),
        (Setting::CtxSize, "ctx_size", asked_context, context),
        (
            Setting::Continuations,
            "the number of continuations times the prompt's bytes",
            Some(tokenized_bytes),
            MAX_TOKENIZED_BYTES,
        ),
        (Setting::Stop, "the number of stop strings and sequence breakers", Some(stops.len()), MAX_STOPS),
        (Setting::Stop, "the length of a stop string or sequence breaker", longest_stop, MAX_STOP_BYTES),
        (Setting::Lookahead, "the number of lookahead's guesses", guesses, MAX_LOOKAHEAD_GUESSES),
    ];
    match limits.into_iter().find(|&(.., value, limit)| value > Some(limit)) {
        Some((setting, what, _, limit)) => Err(above_limit(what, limit).of_key(setting.name())),
        None => Ok(()),
    }
}
