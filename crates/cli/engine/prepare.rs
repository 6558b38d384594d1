//! From a row to a request: settings, template, tokens, limits and constraint.

use std::path::Path;

use anyhow::{Context, Result, bail};
use decode::{Event, Request};
use sampler::{Constraint, ConstraintCompiler, Grammar};
use serde_json::{Value, json};
use text::{ChatTemplate, Encoding};

use super::Engine;
use crate::exit::usage;
use crate::record::Record;
use crate::row::{Prompt, Row};
use crate::settings::Settings;
use crate::{memory, signals};

/// T5 has no context of its own, and may never end an output.
const T5_OUTPUT_TOKENS: usize = 512;
const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/// A request, and its record so far.
pub struct Prepared {
    pub request: Request,
    pub record: Record,
    /// The most memory that it can come to hold.
    pub bytes: usize,
}

/// The latest template and constraint, since rows mostly repeat them.
#[derive(Default)]
pub(super) struct Compiled {
    template: Option<(String, ChatTemplate)>,
    /// For outputs that keep their leading space, and for those that lose it.
    compilers: [Option<ConstraintCompiler>; 2],
    constraint: Option<(Grammar, bool, Constraint)>,
}

impl Engine {
    /// Files that the row names are relative to `folder`. `seed` gives one if the settings have none.
    pub fn prepare(&mut self, row: &Row, folder: &Path, seed: impl FnOnce() -> u32) -> Result<Prepared> {
        let mut settings = self.resolver.resolve(&row.settings, folder)?;
        if settings.seed < 0 {
            settings.seed = seed().into();
        }
        let (prompt, is_chat) = self.tokenize(&row.prompt, &settings)?;
        settings.eos_token.extend(self.tokenizer.end_tokens());
        // A template ends turns with the tokenizer's EOS, even if generation_config.json forgot it.
        settings.eos_token.extend(self.tokenizer.eos().filter(|_| is_chat));
        settings.eos_token.sort_unstable();
        settings.eos_token.dedup();

        let mut request = settings.request(prompt.clone());
        let start = if self.model.decoder_start().is_some() { 1 } else { prompt.len() };
        settings.generation_config.apply(&mut request, start)?;
        request.text.strip_space = self.tokenizer.adds_space() && (is_chat || self.model.decoder_start().is_some());
        if let Some(layers) = &settings.dola_layers {
            if self.model.decoder_start().is_some() {
                return Err(usage("DoLa needs a decoder-only model, and this is T5"));
            }
            request.dola_layers = layers
                .0
                .resolve(self.model.decoder_blocks(), self.model.has_tied_embeddings())
                .map_err(|error| usage(format!("--dola-layers: {error}")))?;
        }
        let bytes = self.set_context(&mut request, &settings)?;
        request.constraint =
            settings.grammar().map(|grammar| self.constraint(grammar, request.text.strip_space)).transpose()?;
        let (adapters, described) = self.adapters.get(row.loras.as_deref())?;
        request.adapters = adapters;

        let mut record = Record::new(self.load_time);
        record.settings = self.description.clone();
        record.settings.insert("lora".into(), described);
        record.settings.extend(settings.recorded());
        (record.prompt_tokens, record.seed, record.meta) = (prompt, Some(settings.seed), row.meta.clone());
        Ok(Prepared { request, record, bytes })
    }

    /// Runs one request to its end, or to an interrupt, and gives `show` its text as it comes.
    pub fn run(
        &mut self,
        Prepared { request, mut record, .. }: Prepared,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Record> {
        let _signals = signals::defer();
        self.scheduler.submit(0, request)?;
        loop {
            let events = match self.scheduler.step() {
                Err(_) if signals::is_interrupted() => self.scheduler.cancel(),
                stepped => stepped?,
            };
            for event in events {
                match event {
                    Event::Text(_, text) => show(&text)?,
                    Event::Done(_, completion) => {
                        record.complete(completion);
                        return Ok(record);
                    }
                }
            }
        }
    }

    /// The prompt's tokens, and whether it went through the chat template.
    fn tokenize(&mut self, prompt: &Prompt, settings: &Settings) -> Result<(Vec<u32>, bool)> {
        let messages = match prompt {
            Prompt::Tokens(tokens) => return Ok((tokens.clone(), false)),
            Prompt::Text(text) if text.is_empty() => return Err(decode::Error::EmptyPrompt.into()),
            Prompt::Text(text) if !settings.is_chat() => {
                return Ok((self.tokenizer.encode(text, Encoding::PROMPT)?, false));
            }
            Prompt::Text(text) => vec![json!({"role": "user", "content": text})],
            Prompt::Messages(messages) => messages.clone(),
        };
        Ok((self.encode_chat(messages, settings)?, true))
    }

    /// The template that these settings choose, compiled.
    pub fn template(&mut self, settings: &Settings) -> Result<&ChatTemplate> {
        let source = match settings.chat_template.as_deref() {
            Some("chatml") => CHATML,
            Some(name) if !name.contains('{') => {
                return Err(usage(format!(
                    "the chat template {name:?} is not Jinja; give the template itself, or chatml"
                )));
            }
            Some(source) => source,
            None => self
                .file
                .metadata
                .get("tokenizer.chat_template")?
                .context("this model has no chat template; give one with --chat-template-file")?,
        };
        let known = self.compiled.template.take().filter(|(known, _)| known == source);
        let entry = known
            .map_or_else(|| ChatTemplate::new(source, &self.tokenizer).map(|template| (source.into(), template)), Ok)?;
        Ok(&self.compiled.template.insert(entry).1)
    }

    fn encode_chat(&mut self, mut messages: Vec<Value>, settings: &Settings) -> Result<Vec<u32>> {
        if let Some(system) = settings.system_prompt.as_ref().filter(|_| messages[0]["role"] != "system") {
            messages.insert(0, json!({"role": "system", "content": system}));
        }
        let mut arguments =
            settings.chat_template_kwargs.as_ref().and_then(Value::as_object).cloned().unwrap_or_default();
        if settings.reasoning != "auto" {
            arguments.insert("enable_thinking".into(), (settings.reasoning == "on").into());
        }
        let tokenizer = self.tokenizer.clone();
        let template = self.template(settings)?;
        if settings.parse_turn_markers {
            return Ok(tokenizer.encode(&template.render(&messages, &arguments)?, Encoding::PROMPT)?);
        }
        Ok(template.encode(&tokenizer, &messages, &arguments)?)
    }

    /// Sets the request's context, and returns the most memory that it can take.
    fn set_context(&self, request: &mut Request, settings: &Settings) -> Result<usize> {
        let (tokens, asked, beams) =
            (request.prompt.len(), Some(settings.ctx_size).filter(|&size| size > 0), settings.num_beams);
        let logits = (2 * beams + request.dola_layers.len()) * 4 * self.model.vocabulary_size();
        let need = |output: usize| {
            output
                .saturating_mul(beams)
                .saturating_add(tokens)
                .saturating_mul(self.bytes_per_token)
                .saturating_add(logits)
        };
        let fitting = self.memory.saturating_sub(need(0)) / self.bytes_per_token / beams;
        let limit = asked.or(self.model.trained_context()).unwrap_or(usize::MAX);
        if tokens > limit {
            return Err(decode::Error::PromptTooLong { tokens, context: limit }.into());
        }
        let (before, mut room) = match self.model.decoder_start() {
            None => (tokens, limit - tokens),
            Some(_) if asked.is_none() && request.max_tokens == usize::MAX => (1, T5_OUTPUT_TOKENS),
            Some(_) => (1, limit - 1),
        };
        // A context that nobody asked for shrinks to fit, as long as one beam is all there is.
        if asked.is_none() && beams == 1 {
            room = room.min(fitting.max(1));
        }
        let needed = need(if asked.is_some() { room } else { room.min(request.max_tokens) });
        if needed > self.memory {
            let (needed, available) = (memory::show(needed), memory::show(self.memory));
            bail!(
                "this needs {needed} of memory for the cache, and {available} is available; lower -c, -n or --num-beams"
            );
        }
        request.context = before + room;
        Ok(need(room.min(request.max_tokens)))
    }

    fn constraint(&mut self, grammar: Grammar, strips_space: bool) -> Result<Constraint> {
        if let Some((.., constraint)) =
            self.compiled.constraint.as_ref().filter(|known| (&known.0, known.1) == (&grammar, strips_space))
        {
            return Ok(constraint.clone());
        }
        let slot = &mut self.compiled.compilers[usize::from(strips_space)];
        let tokens = (0..self.model.vocabulary_size() as u32)
            .map(|token| (self.tokenizer.bytes(token), self.tokenizer.is_special(token)));
        let compiler = slot.take().map_or_else(|| ConstraintCompiler::new(tokens, strips_space), Ok)?;
        let constraint = slot.insert(compiler).compile(&grammar)?;
        Ok(self.compiled.constraint.insert((grammar, strips_space, constraint)).2.clone())
    }
}
