//! What a row can come to take, in memory and in work. It is known before the row runs.

use graph::{Model, Token};
use serde_json::{Map, Value};

use crate::error::Error;
use crate::loading::loaded::Capacity;
use crate::loading::memory;
use crate::message::Message;
use crate::rows::record::Record;
use crate::settings::list::{Setting, Settings};
use crate::settings::values::Spec;

/// A model whose positions have no limit may never end an output.
const USUAL_OUTPUT_TOKENS: usize = 512;
/// A row is short if it has no more than these, with each beam's output counted.
const SHORT_PROMPT_TOKENS: usize = 256;
const SHORT_OUTPUT_TOKENS: usize = 64;
/// One of the likeliest tokens at a step, with its text.
const CANDIDATE_BYTES: usize = 72;
/// For a token of its input, an encoder's block holds about this many times the keys and values that a block caches.
const ENCODER_BLOCK_FACTOR: usize = 18;
/// The most that has been measured for a schema or a grammar. Those that are larger still are refused as too intricate.
const COMPILED_BYTES_PER_BYTE: usize = 500;
const MOST_COMPILED_BYTES: usize = 128 << 20;

/// How large a row's result is.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct ResultSize {
    /// The tokens that it lists, those of other beams and of continuations included.
    pub tokens: usize,
    /// The log-probabilities that it lists, the candidates' included.
    pub logprobs: usize,
}

impl ResultSize {
    /// That of a row that has run.
    pub fn of(record: &Record) -> Self {
        let others = record.alternatives.iter().map(|alternative| alternative.tokens.len());
        let scored = record.continuations.iter().flatten().map(|continued| continued.tokens.len());
        let candidates = record.top_logprobs.iter().chain(&record.prompt_top_logprobs).flatten().map(Vec::len);
        let own = record.logprobs.as_ref().map_or(0, Vec::len) + record.prompt_logprobs.as_ref().map_or(0, Vec::len);
        Self {
            tokens: record.tokens.len() + others.chain(scored).sum::<usize>(),
            logprobs: own + candidates.sum::<usize>(),
        }
    }
}

/// What a row can come to take.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Estimate {
    /// The memory of its prompt and its settings, which it holds from now on.
    pub waiting_bytes: usize,
    /// That of its compiled constraint, which rows with the same one share.
    pub constraint_bytes: usize,
    /// The most that it holds while it runs. The engine keeps the sum of these within its budget.
    pub running_bytes: usize,
    /// The most tokens that it generates.
    pub output_tokens: usize,
    /// Whether only the context or the memory limits those, so that it will mostly generate far fewer.
    pub is_open_ended: bool,
    /// Whether it is sure to end within a few passes.
    pub is_short: bool,
    /// The result's size is `fixed_result`, plus `result_per_token` for each generated token.
    fixed_result: ResultSize,
    result_per_token: ResultSize,
}

impl Estimate {
    /// For a row that only takes `running_bytes`.
    pub(crate) fn of_memory(running_bytes: usize) -> Self {
        Self { running_bytes, ..Self::default() }
    }

    /// For a text that one pass reads, and whose record has these `settings`. One that cannot fit is an error.
    pub(crate) fn of_whole_text(
        model: &Model,
        tokens: usize,
        settings: &Map<String, Value>,
        capacity: Capacity,
    ) -> Result<Self, Error> {
        let running_bytes =
            tokens * (capacity.bytes_per_token + 2 * ENCODER_BLOCK_FACTOR * model.width() * size_of::<f32>());
        if running_bytes > capacity.memory {
            let [needed, available] = [running_bytes, capacity.memory].map(memory::show);
            let problem = format!("this text needs {needed} of memory, and {available} is available");
            return Err(Error::Limit(Message::plain(problem).and("; lower {ctx_size}, and set {truncate}")));
        }
        let result = model.embedding_width(None).max(model.head().labels.len()) * CANDIDATE_BYTES;
        let waiting_bytes = 3 * tokens * size_of::<Token>() + bytes_of_object(settings) + result;
        Ok(Self { waiting_bytes, is_short: tokens <= SHORT_PROMPT_TOKENS, ..Self::of_memory(running_bytes) })
    }

    /// Its result, if it generates `tokens` or as many as it can.
    pub fn result(&self, tokens: usize) -> ResultSize {
        let tokens = tokens.min(self.output_tokens);
        let total = |fixed: usize, each: usize| fixed.saturating_add(each.saturating_mul(tokens));
        ResultSize {
            tokens: total(self.fixed_result.tokens, self.result_per_token.tokens),
            logprobs: total(self.fixed_result.logprobs, self.result_per_token.logprobs),
        }
    }
}

/// What the estimate needs to know of a row.
pub(crate) struct Demand<'a> {
    pub model: &'a Model,
    pub settings: &'a Settings,
    /// As its record has them.
    pub recorded_settings: &'a Map<String, Value>,
    pub prompt_tokens: usize,
    pub max_tokens: usize,
    /// Those of all its continuations.
    pub scored_tokens: usize,
    pub dola_layers: usize,
    pub constrains_calls: bool,
}

/// The decoder starts from the prompt, or from one token if an encoder takes the prompt.
pub(crate) fn tokens_before_output(model: &Model, prompt: usize) -> usize {
    if model.has_encoder() { 1 } else { prompt }
}

impl Demand<'_> {
    /// The most tokens that the decoder may hold, and the estimate. A row that cannot fit is an error.
    pub fn fit(&self, capacity: Capacity) -> Result<(usize, Estimate), Error> {
        let settings = self.settings;
        let is_context_given = settings.ctx_size > 0;
        let start = tokens_before_output(self.model, self.prompt_tokens);
        let mut room = self.room_in_context(start)?;
        let bytes_before_output = self.bytes_before_output(capacity);
        let bytes_per_step = settings.num_beams * self.bytes_per_token(capacity, true);
        let bytes_for = |output: usize| output.saturating_mul(bytes_per_step).saturating_add(bytes_before_output);
        // A context that nobody asked for shrinks to fit, as long as one beam is all there is.
        if !is_context_given && settings.num_beams == 1 {
            room = room.min((capacity.memory.saturating_sub(bytes_before_output) / bytes_per_step).max(1));
        }
        let output_tokens = room.min(self.max_tokens);
        let promised = bytes_for(if is_context_given { room } else { output_tokens });
        if promised > capacity.memory {
            let needed = memory::show(promised);
            let available = memory::show(capacity.memory);
            let problem = format!("this needs {needed} of memory for the cache, and {available} is available");
            return Err(Error::Limit(Message::plain(problem).and("; lower {ctx_size}, {n_predict} or {num_beams}")));
        }

        let logprobs_per_step = usize::from(settings.logprobs) + settings.top_logprobs;
        let scored_prompt = if settings.prompt_logprobs { self.prompt_tokens } else { 0 };
        let steps = output_tokens.saturating_mul(settings.num_beams).saturating_add(self.scored_tokens);
        let estimate = Estimate {
            // The settings are there as they were read, as the sampler takes them, and as they are recorded.
            waiting_bytes: 2 * self.prompt_tokens * size_of::<Token>() + 3 * bytes_of_object(self.recorded_settings),
            constraint_bytes: self.constraint_bytes(),
            running_bytes: bytes_for(output_tokens),
            output_tokens,
            is_open_ended: self.max_tokens > room,
            is_short: self.prompt_tokens <= SHORT_PROMPT_TOKENS && steps <= SHORT_OUTPUT_TOKENS,
            fixed_result: ResultSize {
                tokens: self.scored_tokens,
                logprobs: scored_prompt * (1 + settings.top_logprobs),
            },
            result_per_token: ResultSize { tokens: settings.num_return_sequences, logprobs: logprobs_per_step },
        };
        Ok((start + room, estimate))
    }

    /// How many tokens the context leaves after the first `start`.
    fn room_in_context(&self, start: usize) -> Result<usize, Error> {
        let Self { model, prompt_tokens: prompt, max_tokens, .. } = *self;
        let asked = Some(self.settings.ctx_size).filter(|&size| size > 0);
        let limit = asked.or(model.trained_context()).unwrap_or(usize::MAX);
        if let Some(positions) = model.position_limit().filter(|&positions| limit > positions) {
            let problem = format!(" is {limit}, and this model has no position beyond {positions}");
            return Err(Error::Limit(Message::about(Setting::CtxSize, problem)));
        }
        if prompt > limit {
            let advice = if Some(limit) == model.position_limit() { "" } else { " or raise {ctx_size}" };
            let problem = format!("the prompt has {prompt} tokens, and the context holds {limit}; shorten it");
            return Err(Error::Limit(Message::plain(problem).and(advice)));
        }
        // The last token that is scored is not computed.
        if self.scored_tokens > 0 && max_tokens > (limit - start).saturating_add(1) {
            let sizes = format!("the prompt and a continuation have {} tokens", start + max_tokens);
            let problem = format!("{sizes}, and the context holds {limit}");
            return Err(Error::Limit(Message::plain(problem).and("; raise {ctx_size}")));
        }
        Ok(if limit == usize::MAX && max_tokens == usize::MAX { USUAL_OUTPUT_TOKENS } else { limit - start })
    }

    fn constraint_bytes(&self) -> usize {
        let sources = Setting::CONSTRAINTS.into_iter().chain(self.constrains_calls.then_some(Setting::Tools));
        let given = sources.filter_map(|setting| self.recorded_settings.get(setting.name()));
        let source_bytes: usize = given.filter(|value| !value.is_null()).map(|value| value.to_string().len()).sum();
        (source_bytes * COMPILED_BYTES_PER_BYTE).min(MOST_COMPILED_BYTES)
    }

    fn bytes_per_token(&self, capacity: Capacity, has_candidates: bool) -> usize {
        let candidates = if has_candidates { self.settings.top_logprobs * CANDIDATE_BYTES } else { 0 };
        capacity.bytes_per_token + decode::BOOKKEEPING_BYTES_PER_TOKEN + candidates
    }

    fn bytes_before_output(&self, capacity: Capacity) -> usize {
        let Self { model, settings, prompt_tokens, scored_tokens, .. } = *self;
        let scored_prompt = if settings.prompt_logprobs { prompt_tokens } else { 0 };
        let reads = (scored_tokens + scored_prompt).min(decode::MAX_READS_PER_PASS);
        let rows_of_logits = 2 * settings.num_beams + self.dola_layers + reads + guesses(settings);
        let logits = rows_of_logits * size_of::<f32>() * model.vocabulary_size();
        let prompt = prompt_tokens * self.bytes_per_token(capacity, settings.prompt_logprobs);
        let continuations = reads.min(scored_tokens) * capacity.bytes_per_token
            + scored_tokens * settings.top_logprobs * CANDIDATE_BYTES;
        let snapshots = live_snapshots(settings).saturating_mul(model.snapshot_bytes());
        (logits + prompt + continuations + self.encoding_bytes(capacity)).saturating_add(snapshots)
    }

    /// An encoder takes its input whole. A shared engine encodes a long one elsewhere, and copies the result twice.
    fn encoding_bytes(&self, capacity: Capacity) -> usize {
        if !self.model.has_encoder() {
            return 0;
        }
        let in_block = capacity.bytes_per_token / self.model.decoder_blocks().max(1) * ENCODER_BLOCK_FACTOR;
        let copies = if capacity.is_shared { 2 * capacity.bytes_per_token } else { 0 };
        self.prompt_tokens * (in_block + copies)
    }
}

/// The tokens in lookahead's tree.
fn guesses(settings: &Settings) -> usize {
    if settings.spec == Spec::Lookahead { settings.lookahead.guesses() } else { 0 }
}

/// How many states of recurrent layers a row holds at once, beside those at intervals: one at the prompt's end, two for
/// each beam, and one for each guess and for each place where continuations part.
fn live_snapshots(settings: &Settings) -> usize {
    1 + 2 * settings.num_beams + guesses(settings) + settings.continuations.len().min(decode::MAX_READS_PER_PASS)
}

fn bytes_of_object(entries: &Map<String, Value>) -> usize {
    entries.iter().map(|(key, value)| 2 * size_of::<String>() + key.len() + bytes_of(value)).sum()
}

fn bytes_of(value: &Value) -> usize {
    let inside = match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(bytes_of).sum(),
        Value::Object(entries) => bytes_of_object(entries),
        _ => 0,
    };
    size_of::<Value>() + inside
}
