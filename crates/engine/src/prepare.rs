//! From a row to what runs: settings, template, tokens, limits and constraint.

use std::collections::HashMap;

use decode::Continuation;
use graph::{Model, Token};
use sampler::Forced;

use crate::input::Input;
use crate::loaded::{Chosen, Loaded};
use crate::plan::{Generation, Work};
use crate::record::Continued;
use crate::variant::Variant;
use crate::{Error, Message, Prepared, Record, Row, Setting, Settings, Spec, memory};

const SHOWN_ITS_ANSWER: &str = "the last message is the assistant's, so the model is shown that answer and asked for \
    another; to compare answers with it use `runner eval`, and to go on with it set {continue_final_message}";
const TOOLS_SPELLED_OUT: &str = "the chat template has no place for {tools}, so the system message describes them";
const UNEVEN_CONTINUATIONS: &str = "some continuations join the prompt's last token and others do not, so their \
    scores are not comparable; end the prompt with a space";

/// A model whose positions have no limit may never end an output.
const USUAL_OUTPUT_TOKENS: usize = 512;

/// How far an output may go.
struct Room {
    /// The most tokens that the decoder holds.
    context: usize,
    /// The most memory that the row can take.
    bytes: usize,
}

impl Loaded {
    pub fn prepare(&self, row: Row) -> Result<Prepared, Error> {
        let mut settings = self.settings.resolve(&row.settings)?;
        if settings.seed < 0 {
            settings.seed = row.fallback_seed.unwrap_or_else(rand::random).into();
        }
        let Chosen { variant, adapters, hash: adapters_hash, description } = self.choose(row.adapters.as_deref())?;
        if settings.prompt_logprobs && variant.model.has_encoder() {
            return Err(Error::setting("{prompt_logprobs} needs a decoder-only model, and this one has an encoder"));
        }
        let input = Input::new(row.prompt, &variant, &settings)?;
        let is_chat = input.is_chat();
        let mut prompt = input.tokens(&variant, &settings)?;
        let first_token = set_languages(&mut prompt, &variant, &settings)?.or(variant.model.forced_first_token());
        settings.eos_token.extend(variant.tokenizer.end_tokens());
        if is_chat {
            // A template ends turns with the tokenizer's EOS, even if generation_config.json forgot it.
            settings.eos_token.extend(variant.tokenizer.eos());
        }
        settings.eos_token.sort_unstable();
        settings.eos_token.dedup();

        let mut record = Record::new(self.load_time);
        record.id = row.id;
        record.meta = row.meta;
        record.seed = Some(settings.seed);
        record.settings = self.description.clone();
        record.settings.insert("lora".into(), description);
        record.settings.extend(settings.recorded());

        let continuations = continuations(&input, &prompt, &variant, &settings, first_token)?;
        if !continuations.is_empty() {
            record.continuations = Some(continuations.iter().map(Continued::new).collect());
        }
        if matches!(&input, Input::Chat(conversation) if conversation.ends_with_answer()) {
            record.caution = Some(SHOWN_ITS_ANSWER);
        } else if matches!(&input, Input::Chat(conversation) if conversation.are_tools_spelled_out) {
            record.caution = Some(TOOLS_SPELLED_OUT);
        } else if continuations.iter().any(|other| other.replaced != continuations[0].replaced) {
            record.caution = Some(UNEVEN_CONTINUATIONS);
        }

        let mut generation = generation(settings, &prompt, &variant, is_chat, first_token)?;
        generation.score_instead(continuations);
        let Room { context, bytes } = self.room(&variant.model, prompt.len(), &generation)?;
        if let Some(grammar) = generation.settings.grammar() {
            generation.constraint = Some(variant.constraint(grammar, generation.text.strip_space)?);
        }
        record.prompt_tokens = prompt;
        Ok(Prepared {
            record,
            variant,
            adapters,
            adapters_hash,
            work: Work::Generate(generation.into()),
            context,
            bytes,
        })
    }

    fn room(&self, model: &Model, prompt: usize, generation: &Generation) -> Result<Room, Error> {
        let Generation { settings, dola_layers, max_tokens, continuations, .. } = generation;
        let beams = settings.num_beams;
        let asked = Some(settings.ctx_size).filter(|&size| size > 0);
        let limit = asked.or(model.trained_context()).unwrap_or(usize::MAX);
        if let Some(positions) = model.position_limit().filter(|&positions| limit > positions) {
            let problem = format!(" is {limit}, and this model has no position beyond {positions}");
            return Err(Error::Limit(Message::about(Setting::CtxSize, problem)));
        }
        if prompt > limit {
            let advice = if Some(limit) == model.position_limit() { "" } else { " or raise {ctx_size}" };
            let problem = format!("the prompt has {prompt} tokens, and the context holds {limit}; shorten it{advice}");
            return Err(Error::Limit(Message::new(&problem)));
        }
        let scored: usize = continuations.iter().map(|continuation| continuation.tokens.len()).sum();
        let reads = (scored + if settings.prompt_logprobs { prompt } else { 0 }).min(decode::MAX_READS_PER_PASS);
        let logits = (2 * beams + dola_layers.len() + reads) * size_of::<f32>() * model.vocabulary_size();
        let snapshots = live_snapshots(settings).saturating_mul(model.snapshot_bytes());
        let fixed = (logits + reads.min(scored) * self.bytes_per_token).saturating_add(snapshots);
        let bytes_for = |output: usize| {
            let tokens = output.saturating_mul(beams).saturating_add(prompt);
            tokens.saturating_mul(self.bytes_per_token).saturating_add(fixed)
        };

        let start = tokens_before_output(model, prompt);
        let mut output = limit - start;
        // The last token that is scored is not computed.
        if !continuations.is_empty() && *max_tokens > output.saturating_add(1) {
            let sizes = format!("the prompt and a continuation have {} tokens", start + max_tokens);
            return Err(Error::Limit(Message::new(&format!(
                "{sizes}, and the context holds {limit}; raise {{ctx_size}}"
            ))));
        }
        if limit == usize::MAX && *max_tokens == usize::MAX {
            output = USUAL_OUTPUT_TOKENS;
        }
        // A context that nobody asked for shrinks to fit, as long as one beam is all there is.
        if asked.is_none() && beams == 1 {
            let fitting = self.memory.saturating_sub(bytes_for(0)) / self.bytes_per_token;
            output = output.min(fitting.max(1));
        }
        let bytes = bytes_for(output.min(*max_tokens));
        let promised = if asked.is_some() { bytes_for(output) } else { bytes };
        if promised > self.memory {
            let needed = memory::show(promised);
            let available = memory::show(self.memory);
            let problem = format!("this needs {needed} of memory for the cache, and {available} is available");
            return Err(Error::Limit(Message::new(&(problem + "; lower {ctx_size}, {n_predict} or {num_beams}"))));
        }
        Ok(Room { context: start + output, bytes })
    }
}

/// How many states of recurrent layers a row holds at once, beside those at intervals: one at the prompt's end, two for
/// each beam, and one for each guess in lookahead's tree and for each place where continuations part.
fn live_snapshots(settings: &Settings) -> usize {
    let [window, ngram, candidates] = settings.lookahead.value;
    let guesses = if settings.spec == Spec::Lookahead { (window + candidates) * ngram } else { 0 };
    1 + 2 * settings.num_beams + guesses + settings.continuations.len().min(decode::MAX_READS_PER_PASS)
}

/// Names the row's languages in `prompt`, and gives the token that the output must begin with for that.
fn set_languages(prompt: &mut Vec<Token>, variant: &Variant, settings: &Settings) -> Result<Option<Token>, Error> {
    let refusal = |setting, error| Error::Setting(Message::about(setting, format!(": {error}")));
    if let Some(code) = &settings.src_lang {
        variant.tokenizer.set_source_language(prompt, code).map_err(|error| refusal(Setting::SrcLang, error))?;
    }
    let Some(code) = &settings.tgt_lang else { return Ok(None) };
    variant.tokenizer.set_target_language(prompt, code).map_err(|error| refusal(Setting::TgtLang, error))
}

/// The row's continuations, in the tokens that training would have had for them.
fn continuations(
    input: &Input,
    prompt: &[Token],
    variant: &Variant,
    settings: &Settings,
    first_token: Option<Token>,
) -> Result<Vec<Continuation>, Error> {
    let tokenizer = &variant.tokenizer;
    let tokenized = |text: &String| {
        if !variant.model.has_encoder() {
            return input.continuation(text, prompt, tokenizer, &settings.eos_token);
        }
        let tokens = tokenizer.encode_target(text, first_token).map_err(|error| match error {
            text::Error::Language(_) => Error::setting("{continuations} needs {tgt_lang} on this model"),
            other => other.into(),
        })?;
        Ok(Continuation { text: text.clone(), replaced: 0, tokens })
    };
    let continuations: Vec<_> = settings.continuations.iter().map(tokenized).collect::<Result<_, _>>()?;
    let mut texts = HashMap::new();
    for Continuation { text, replaced, tokens } in &continuations {
        if let Some(other) = texts.insert((replaced, tokens), text).filter(|other| *other != text) {
            return Err(Error::SameTokens(other.clone(), text.clone()));
        }
    }
    Ok(continuations)
}

/// The decoder starts from the prompt, or from one token if an encoder takes the prompt.
fn tokens_before_output(model: &Model, prompt: usize) -> usize {
    if model.has_encoder() { 1 } else { prompt }
}

/// All but the constraint, which is slow to compile and so comes after every check.
fn generation(
    settings: Settings,
    prompt: &[Token],
    variant: &Variant,
    is_chat: bool,
    first_token: Option<Token>,
) -> Result<Generation, Error> {
    let model = &variant.model;
    let start = tokens_before_output(model, prompt.len());
    let max_tokens = match settings.generation_config.max_length {
        None => settings.max_tokens(),
        Some(length) if length > start => length - start,
        Some(length) => {
            let problem = format!("the prompt has {start} tokens, and the model's max_length of {length} counts them");
            return Err(Error::Limit(Message::new(&(problem + "; give {n_predict}"))));
        }
    };
    let mut sampling = settings.sampling();
    if let Some(token) = first_token {
        sampling.forced.push(Forced { position: 0, tokens: vec![token] });
        sampling.is_first_token_hidden = variant.tokenizer.is_special(token);
    }
    settings.generation_config.apply(&mut sampling, prompt, start, max_tokens);
    let text = settings.text_options(variant.tokenizer.adds_space() && (is_chat || model.has_encoder()));
    let dola_layers = dola_layers(&settings, model)?;
    Ok(Generation { settings, sampling, text, constraint: None, dola_layers, max_tokens, continuations: Vec::new() })
}

fn dola_layers(settings: &Settings, model: &Model) -> Result<Vec<usize>, Error> {
    let Some(layers) = &settings.dola_layers else { return Ok(Vec::new()) };
    if !model.has_early_exits() {
        return Err(Error::setting("{dola_layers} needs a decoder-only model, and this one has an encoder"));
    }
    let resolved = layers.value.resolve(model.decoder_blocks(), model.has_tied_embeddings());
    resolved.map_err(|error| Error::Setting(Message::about(Setting::DolaLayers, format!(": {error}"))))
}
