//! The model, its tokenizer and its chat template, as they are or as some adapters change them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gguf::{Gguf, Metadata};
use graph::{AdapterFile, Model};
use sampler::{Constraint, ConstraintCompiler, Grammar, ReplyGrammar};
use text::reply::Format;
use text::{ChatTemplate, Tokenizer};

use crate::error::Error;
use crate::message::Message;
use crate::settings::list::{Setting, Settings};

const TOKENS_KEY: &str = "tokenizer.ggml.tokens";
const TEMPLATE_KEY: &str = "tokenizer.chat_template";
const RERANK_TEMPLATE_KEY: &str = "tokenizer.chat_template.rerank";
const CHATML: &str = "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

pub(crate) struct Variant {
    pub model: Arc<Model>,
    pub tokenizer: Arc<Tokenizer>,
    chat_template: Option<String>,
    tool_template: Option<String>,
    response_template: Option<String>,
    /// In llama.cpp's files, what makes one text of a query and a document.
    pub rerank_template: Option<String>,
    compiled: Mutex<Compiled>,
}

/// A chat template, and how the replies to its prompts are written.
pub(crate) struct Template {
    pub source: String,
    pub prompts: ChatTemplate,
    pub replies: Arc<Format>,
}

/// What an output must match.
#[derive(PartialEq)]
pub(crate) struct Shape {
    pub answer: Option<Grammar>,
    /// What a chat's reply may have around its answer.
    pub reply: ReplyGrammar,
    pub strips_space: bool,
}

/// The latest templates and constraint, since rows mostly repeat them.
#[derive(Default)]
struct Compiled {
    /// For rows without tools, and for those with some.
    templates: [Option<Arc<Template>>; 2],
    /// For outputs that keep their leading space, and for those that lose it.
    compilers: [Option<Arc<ConstraintCompiler>>; 2],
    constraint: Option<(Shape, Constraint)>,
}

/// Nothing that the engine keeps under a lock is left half changed by a panic.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn tokenizer_keys(adapter: &AdapterFile) -> impl Iterator<Item = (&str, &gguf::Value)> {
    adapter.gguf().metadata.iter().filter(|(key, _)| key.starts_with("tokenizer."))
}

fn changes_model(adapter: &AdapterFile) -> bool {
    adapter.has_head() || adapter.replacements().next().is_some()
}

/// Whether `adapter` brings whole tensors, a head, a tokenizer or a chat template.
pub(crate) fn needs_variant(adapter: &AdapterFile) -> bool {
    changes_model(adapter) || tokenizer_keys(adapter).next().is_some()
}

/// The model's metadata, in which each adapter's own tokenizer and chat template have taken their place.
pub(crate) fn metadata_with(model: &Metadata, adapters: &[&AdapterFile]) -> Metadata {
    let mut metadata = model.clone();
    for adapter in adapters {
        if tokenizer_keys(adapter).any(|(key, _)| key == TOKENS_KEY) {
            let keys: Vec<_> = metadata.iter().map(|(key, _)| key.to_owned()).collect();
            for key in keys.iter().filter(|key| key.starts_with("tokenizer.") && !key.contains("chat_template")) {
                metadata.remove(key);
            }
        }
        // The base's other templates belong with its own chat template.
        if adapter
            .gguf()
            .metadata
            .get::<&str>(TEMPLATE_KEY)
            .is_ok_and(|own| own.is_some() && own != model.get(TEMPLATE_KEY).ok().flatten())
        {
            for key in [text::keys::TOOL_TEMPLATE, text::keys::TEMPLATE_NAMES, text::keys::RESPONSE_TEMPLATE] {
                metadata.remove(key);
            }
        }
        for (key, value) in tokenizer_keys(adapter) {
            metadata.set(key, value.clone());
        }
    }
    metadata
}

/// Gives a tokenizer that an adapter has brought the end tokens of the `base`, where `generate()` stops whatever the
/// tokenizer is, and its own EOS if that is a new one.
pub(crate) fn carry_end_tokens(
    base: &Tokenizer,
    adapters: &[&AdapterFile],
    metadata: &mut Metadata,
) -> Result<(), Error> {
    if adapters.iter().flat_map(|adapter| tokenizer_keys(adapter)).all(|(key, _)| key != TOKENS_KEY) {
        return Ok(());
    }
    let new_eos = metadata.get("tokenizer.ggml.eos_token_id")?.filter(|&eos| Some(eos) != base.eos());
    let ends: Vec<_> = base.end_tokens().iter().copied().chain(new_eos).map(|token| token as i32).collect();
    metadata.set(text::keys::END_TOKENS, &ends[..]);
    Ok(())
}

impl Variant {
    /// The model as its file has it.
    pub fn load(file: &Gguf) -> Result<Self, Error> {
        let model = Model::load(file, &[]).map_err(|error| match error {
            graph::Error::Architecture(name) => Error::unknown_architecture(name),
            other => other.into(),
        })?;
        Self::new(model.into(), Tokenizer::load(&file.metadata)?.into(), &file.metadata)
    }

    /// This model, which was loaded from `file`, as `adapters` change it. It shares what they leave alone.
    pub fn changed_by(&self, file: &Gguf, adapters: &[&AdapterFile]) -> Result<Self, Error> {
        let mut model = self.model.clone();
        if adapters.iter().any(|adapter| changes_model(adapter)) {
            model = self.model.variant(file, adapters)?.into();
        }
        let mut metadata = metadata_with(&file.metadata, adapters);
        carry_end_tokens(&self.tokenizer, adapters, &mut metadata)?;
        let mut tokenizer = self.tokenizer.clone();
        if adapters.iter().flat_map(|adapter| tokenizer_keys(adapter)).any(|(key, _)| !key.contains("chat_template")) {
            tokenizer = Tokenizer::load(&metadata)?.into();
        }
        Self::new(model, tokenizer, &metadata)
    }

    fn new(model: Arc<Model>, tokenizer: Arc<Tokenizer>, metadata: &Metadata) -> Result<Self, Error> {
        let tokens = tokenizer.size();
        let embedded = model.vocabulary_size();
        if tokens > embedded {
            return Err(Error::Input(format!(
                "its vocabulary has {tokens} tokens, but its embeddings only {embedded}"
            )));
        }
        let text = |key| metadata.get::<&str>(key).map(|text| text.map(String::from));
        Ok(Self {
            model,
            tokenizer,
            chat_template: text(TEMPLATE_KEY)?,
            tool_template: text(text::keys::TOOL_TEMPLATE)?,
            response_template: text(text::keys::RESPONSE_TEMPLATE)?,
            rerank_template: text(RERANK_TEMPLATE_KEY)?,
            compiled: Mutex::default(),
        })
    }

    /// The template that `given` stands for, or else the model's own.
    pub fn template_source<'a>(&'a self, given: Option<&'a str>) -> Option<&'a str> {
        if given == Some("chatml") { Some(CHATML) } else { given.or(self.chat_template.as_deref()) }
    }

    /// The template that these settings choose, compiled.
    pub fn template(&self, settings: &Settings) -> Result<Arc<Template>, Error> {
        let given = settings.chat_template.as_deref();
        let has_tools = !settings.tools.is_empty();
        let for_tools = self.tool_template.as_deref().filter(|_| has_tools && given.is_none());
        let Some(source) = for_tools.or(self.template_source(given)) else {
            return Err(Error::Limit(Message::new("this model has no chat template; give one with {chat_template}")));
        };
        if settings.chat_template.is_some() && !source.contains('{') {
            let problem = format!(" {source:?} is not Jinja; give the template itself, or chatml");
            return Err(Error::Setting(Message::about(Setting::ChatTemplate, problem)));
        }
        if let Some(known) = lock(&self.compiled).templates.iter().flatten().find(|known| known.source == source) {
            return Ok(known.clone());
        }
        let is_own = [&self.chat_template, &self.tool_template].iter().any(|own| own.as_deref() == Some(source));
        let response_template = self.response_template.as_deref().filter(|_| is_own);
        let template = Arc::new(Template {
            source: source.into(),
            prompts: ChatTemplate::new(source, &self.tokenizer)?,
            replies: Format::new(source, response_template, Some(self.tokenizer.clone()))?.into(),
        });
        lock(&self.compiled).templates[usize::from(has_tools)] = Some(template.clone());
        Ok(template)
    }

    /// Compiling can take seconds, so it happens outside the lock.
    pub fn constraint(&self, shape: Shape, is_shared: bool) -> Result<Constraint, Error> {
        if let Some((_, constraint)) = lock(&self.compiled).constraint.as_ref().filter(|(known, _)| *known == shape) {
            return Ok(constraint.clone());
        }
        let compiler = self.compiler(shape.strips_space, is_shared)?;
        let constraint = match &shape.answer {
            Some(answer) if shape.reply == ReplyGrammar::default() => compiler.compile(answer)?,
            answer => compiler.compile_reply(answer.as_ref(), &shape.reply)?,
        };
        lock(&self.compiled).constraint = Some((shape, constraint.clone()));
        Ok(constraint)
    }

    fn compiler(&self, strips_space: bool, is_shared: bool) -> Result<Arc<ConstraintCompiler>, Error> {
        let slot = &mut lock(&self.compiled).compilers[usize::from(strips_space)];
        if let Some(compiler) = slot {
            return Ok(compiler.clone());
        }
        let describe = |token| (self.tokenizer.bytes(token), self.tokenizer.is_special(token));
        let tokens = (0..self.model.vocabulary_size() as u32).map(describe);
        let compiler = ConstraintCompiler::new(tokens, strips_space)?;
        let compiler = if is_shared { compiler.with_quick_steps() } else { compiler };
        Ok(slot.insert(compiler.into()).clone())
    }
}
