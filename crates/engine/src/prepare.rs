//! From a row to what runs: settings, template, tokens, limits and constraint.

use std::collections::HashMap;

use decode::Continuation;
use graph::{Model, Token};
use sampler::Forced;

use crate::estimate::{Demand, tokens_before_output};
use crate::input::Input;
use crate::loaded::{Chosen, Loaded};
use crate::plan::{Generation, Work};
use crate::record::Continued;
use crate::variant::Variant;
use crate::{Error, Message, Prepared, Record, Row, Setting, Settings};

const SHOWN_ITS_ANSWER: &str = "the last message is the assistant's, so the model is shown that answer and asked for \
    another; to compare answers with it use `runner eval`, and to go on with it set {continue_final_message}";
const TOOLS_SPELLED_OUT: &str = "the chat template has no place for {tools}, so the system message describes them";
const UNEVEN_CONTINUATIONS: &str = "some continuations join the prompt's last token and others do not, so their \
    scores are not comparable; end the prompt with a space";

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
        let demand = Demand {
            model: &variant.model,
            settings: &generation.settings,
            recorded_settings: &record.settings,
            prompt_tokens: prompt.len(),
            max_tokens: generation.max_tokens,
            scored_tokens: generation.continuations.iter().map(|continuation| continuation.tokens.len()).sum(),
            dola_layers: generation.dola_layers.len(),
        };
        let (context, estimate) = demand.fit(self.capacity)?;
        if let Some(grammar) = generation.settings.grammar() {
            let strips_space = generation.text.strip_space;
            generation.constraint = Some(variant.constraint(grammar, strips_space, self.capacity.is_shared)?);
        }
        record.prompt_tokens = prompt;
        Ok(Prepared {
            record,
            variant,
            adapters,
            adapters_hash,
            work: Work::Generate(generation.into()),
            context,
            estimate,
        })
    }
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
