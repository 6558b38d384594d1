//! From a row to what runs: settings, template, tokens, limits and constraint.

use std::collections::HashMap;

use decode::{Continuation, Finish, Request, Task};
use graph::{Model, Passage, Purpose, Token};
use sampler::{Forced, ReplyGrammar};

use crate::error::Error;
use crate::loading::loaded::{Chosen, Loaded};
use crate::loading::variant::{Shape, Variant};
use crate::message::Message;
use crate::rows::estimate::{Demand, Estimate, tokens_before_output};
use crate::rows::head_result::Wanted;
use crate::rows::input::Input;
use crate::rows::prepared::Prepared;
use crate::rows::reading::reader_and_grammar;
use crate::rows::record::{Continued, Record};
use crate::rows::row::{Prompt, Row};
use crate::rows::whole_text::WholeText;
use crate::settings::list::{Setting, Settings};

const SHOWN_ITS_ANSWER: &str = "the last message is the assistant's, so the model is shown that answer and asked for \
    another; to compare answers with it use `runner eval`, and to go on with it set {continue_final_message}";
const TOOLS_SPELLED_OUT: &str = "the chat template has no place for {tools}, so the system message describes them";
const UNEVEN_CONTINUATIONS: &str = "some continuations join the prompt's last token and others do not, so their \
    scores are not comparable; end the prompt with a space";

impl Loaded {
    pub fn prompt_tokens(&self, row: Row) -> Result<Vec<Token>, Error> {
        let settings = self.settings.resolve(&row.settings)?;
        let variant = &self.choose(row.adapters.as_deref())?.variant;
        if let Ok(purpose @ (Purpose::Embed | Purpose::Classify | Purpose::Tag)) =
            self.purpose(&row, &settings, &variant.model)
        {
            return Ok(WholeText::new(&row.prompt, variant, &settings, purpose)?.reading.tokens);
        }
        let mut prompt = Input::new(row.prompt, variant, &settings)?.tokens(variant, &settings)?;
        set_languages(&mut prompt, variant, &settings)?;
        Ok(prompt)
    }

    pub fn passage(&self, row: Row, answer: Option<String>) -> Result<Passage, Error> {
        let mut settings = self.settings.resolve(&row.settings)?;
        let variant = &self.choose(row.adapters.as_deref())?.variant;
        if variant.model.check_generates().is_err() {
            settings.truncate = true;
            let reading = WholeText::new(&row.prompt, variant, &settings, Purpose::Embed)?.reading;
            return Ok(Passage { types: reading.types, ..Passage::new(reading.tokens, Vec::new()) });
        }
        self.purpose(&row, &settings, &variant.model)?;
        settings.continuations = answer.into_iter().collect();
        let input = Input::new(row.prompt, variant, &settings)?;
        let mut prompt = input.tokens(variant, &settings)?;
        let first_token = set_languages(&mut prompt, variant, &settings)?.or(variant.model.forced_first_token());
        add_end_tokens(&mut settings, variant, input.is_chat());
        let answer = continuations(&input, &prompt, variant, &settings, first_token)?.pop();
        prompt.truncate(prompt.len() - answer.as_ref().map_or(0, |answer| answer.replaced));
        Ok(Passage::new(prompt, answer.map_or(Vec::new(), |answer| answer.tokens)))
    }

    pub fn prepare(&self, row: Row) -> Result<Prepared, Error> {
        let mut settings = self.settings.resolve(&row.settings)?;
        let chosen = self.choose(row.adapters.as_deref())?;
        let purpose = self.purpose(&row, &settings, &chosen.variant.model)?;
        let mut record = Record::new(self.load_time);
        record.id = row.id;
        record.meta = row.meta;
        record.settings = self.description.clone();
        record.settings.insert("lora".into(), chosen.description.clone());
        if purpose != Purpose::Generate {
            return self.prepare_reading(row.prompt, purpose, &settings, &chosen, record);
        }
        if settings.seed < 0 {
            settings.seed = row.fallback_seed.unwrap_or_else(rand::random).into();
        }
        self.prepare_generation(row.prompt, settings, &chosen, record)
    }

    fn prepare_reading(
        &self,
        prompt: Prompt,
        purpose: Purpose,
        settings: &Settings,
        chosen: &Chosen,
        mut record: Record,
    ) -> Result<Prepared, Error> {
        let Variant { model, tokenizer, .. } = &*chosen.variant;
        let WholeText { reading, places, is_truncated, is_chat } =
            WholeText::new(&prompt, &chosen.variant, settings, purpose)?;
        graph::Text { model, adapters: &chosen.adapters, reading: &reading }.check()?;
        let head = model.head();
        record.settings.extend(settings.recorded_for_head(is_chat));
        let wanted = match (purpose, prompt) {
            (Purpose::Embed, _) => wanted_embedding(model, settings)?,
            (Purpose::Tag, Prompt::Text(text)) => Wanted::Entities { names: head.labels.clone(), text, places },
            _ => {
                record.settings.insert("multi_label".into(), head.is_multi_label.into());
                record.settings.insert("regression".into(), head.is_regression.into());
                Wanted::Labels {
                    names: head.labels.clone(),
                    is_multi_label: head.is_multi_label,
                    is_regression: head.is_regression,
                }
            }
        };
        record.wanted = Some((wanted, if is_truncated { Finish::Length } else { Finish::Stop }));
        record.prompt_tokens = reading.tokens.clone();
        let estimate = Estimate::of_whole_text(model, reading.tokens.len(), &record.settings, self.capacity)?;
        let mut request = chosen.request(Vec::new());
        request.context = reading.tokens.len();
        request.task = Task::Read(reading);
        Ok(Prepared { record, request, tokenizer: tokenizer.clone(), estimate, thinks_before_constraint: false })
    }

    fn prepare_generation(
        &self,
        prompt: Prompt,
        mut settings: Settings,
        chosen: &Chosen,
        mut record: Record,
    ) -> Result<Prepared, Error> {
        let variant = &*chosen.variant;
        if settings.prompt_logprobs && variant.model.has_encoder() {
            return Err(Error::setting("{prompt_logprobs} needs a decoder-only model, and this one has an encoder"));
        }
        let input = Input::new(prompt, variant, &settings)?;
        let is_chat = input.is_chat();
        let mut prompt = input.tokens(variant, &settings)?;
        let first_token = set_languages(&mut prompt, variant, &settings)?.or(variant.model.forced_first_token());
        add_end_tokens(&mut settings, variant, is_chat);

        record.seed = Some(settings.seed);
        record.settings.extend(settings.recorded());

        let continuations = continuations(&input, &prompt, variant, &settings, first_token)?;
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

        let mut request = chosen.request(prompt.clone());
        set_generation(&mut request, &settings, variant, is_chat, first_token)?;
        let mut shape = Shape {
            answer: settings.grammar(),
            reply: ReplyGrammar::default(),
            strips_space: request.text.strip_space,
        };
        if let Input::Chat(conversation) = &input {
            let (reader, grammar) = reader_and_grammar(conversation, &prompt, variant.model.has_encoder(), &settings)?;
            request.reader = Some(reader);
            shape.reply = grammar;
        }
        let dola_layers = dola_layers(&settings, &variant.model)?;
        let added = |continuation: &Continuation| continuation.tokens.len().saturating_sub(continuation.replaced);
        request.max_tokens = continuations.iter().map(added).max().unwrap_or(request.max_tokens);
        let demand = Demand {
            model: &variant.model,
            settings: &settings,
            recorded_settings: &record.settings,
            prompt_tokens: prompt.len(),
            max_tokens: request.max_tokens,
            scored_tokens: continuations.iter().map(|continuation| continuation.tokens.len()).sum(),
            dola_layers: dola_layers.len(),
            constrains_calls: shape.reply.calls.is_some(),
        };
        let (context, estimate) = demand.fit(self.capacity)?;
        request.context = context;
        request.task = match settings.beams() {
            _ if !continuations.is_empty() => Task::Choose(continuations),
            Some(beams) => Task::Search(beams),
            None => Task::Sample { dola_layers, speculation: settings.speculation() },
        };
        // Compiling is slow, so it comes after every check.
        let thinks_before_constraint = shape.reply.thinking_end.is_some() && shape.reply.calls.is_none();
        if shape.answer.is_some() || shape.reply.calls.is_some() {
            let given = Setting::CONSTRAINTS.into_iter().find(|&setting| !settings.get(setting).is_null());
            let constraint = variant.constraint(shape, self.capacity.is_shared);
            request.constraint =
                Some(constraint.map_err(|error| error.of_key(given.unwrap_or(Setting::Tools).name()))?);
        }
        record.prompt_tokens = prompt;
        Ok(Prepared { record, request, tokenizer: variant.tokenizer.clone(), estimate, thinks_before_constraint })
    }
}

fn wanted_embedding(model: &Model, settings: &Settings) -> Result<Wanted, Error> {
    const NONE: i32 = -1;
    const EUCLIDS: i32 = 2;
    let width = model.embedding_width(settings.pooling);
    if let Some(asked) = settings.dimensions.filter(|&asked| asked > width) {
        let problem = format!(" is {asked}, and this model's embedding has {width} values");
        return Err(Error::Setting(Message::about(Setting::Dimensions, problem)));
    }
    let norms = match settings.embd_normalize.or(settings.embedding.then_some(EUCLIDS)) {
        Some(order) => [NONE, order],
        // sentence-transformers shortens a vector last.
        None => [if model.head().normalizes { EUCLIDS } else { NONE }, NONE],
    };
    Ok(Wanted::Embedding { dimensions: settings.dimensions.or(model.head().dimensions), norms })
}

fn add_end_tokens(settings: &mut Settings, variant: &Variant, is_chat: bool) {
    settings.eos_token.extend(variant.tokenizer.end_tokens());
    if is_chat {
        // A template ends turns with the tokenizer's EOS, even if generation_config.json forgot it.
        settings.eos_token.extend(variant.tokenizer.eos());
    }
    settings.eos_token.sort_unstable();
    settings.eos_token.dedup();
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

/// Tells `request` how tokens are chosen, how many, and how they become text and log-probabilities.
fn set_generation(
    request: &mut Request,
    settings: &Settings,
    variant: &Variant,
    is_chat: bool,
    first_token: Option<Token>,
) -> Result<(), Error> {
    let start = tokens_before_output(&variant.model, request.prompt.len());
    request.max_tokens = match settings.generation_config.max_length {
        None => settings.max_tokens(),
        Some(length) if length > start => length - start,
        Some(length) => {
            let problem = format!("the prompt has {start} tokens, and the model's max_length of {length} counts them");
            return Err(Error::Limit(Message::plain(problem).and("; give {n_predict}")));
        }
    };
    request.sampling = settings.sampling();
    if let Some(token) = first_token {
        request.sampling.forced.push(Forced { position: 0, tokens: vec![token] });
        request.sampling.is_first_token_hidden = variant.tokenizer.is_special(token);
    }
    settings.generation_config.apply(&mut request.sampling, &request.prompt, start, request.max_tokens);
    request.text = settings.text_options(variant.tokenizer.adds_space() && (is_chat || variant.model.has_encoder()));
    request.logprobs = settings.logprobs;
    request.top_logprobs = settings.top_logprobs;
    request.prompt_logprobs = settings.prompt_logprobs;
    Ok(())
}

fn dola_layers(settings: &Settings, model: &Model) -> Result<Vec<usize>, Error> {
    let Some(layers) = &settings.dola_layers else { return Ok(Vec::new()) };
    if !model.has_early_exits() {
        return Err(Error::setting(match model.has_encoder() {
            true => "{dola_layers} needs a decoder-only model, and this one has an encoder",
            false => "{dola_layers} needs the final norm as it was trained, and calibration has rescaled this model's",
        }));
    }
    let resolved = layers.value.resolve(model.decoder_blocks(), model.has_tied_embeddings());
    resolved.map_err(|error| Error::Setting(Message::about(Setting::DolaLayers, format!(": {error}"))))
}
